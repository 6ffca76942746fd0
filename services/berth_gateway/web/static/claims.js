// The timeline of claims, from each claimant to its victims.

import { Listing, empty, h, messages, tag } from "./dom.js";
import { moment, plural } from "./format.js";
import { jobLink } from "./waiting.js";

const FEW = 3; // victims that show before the claim is unfolded

export function claimsPanel(redraw) {
  const listing = new Listing("#claims", 20, redraw);
  const unfolded = new Set();
  const flip = (claim) => {
    if (!unfolded.delete(claim.id)) unfolded.add(claim.id);
    redraw();
  };

  return (view) => {
    const claims = view.feeds.claims.answer;
    if (!claims.length)
      return empty("No claims yet. One appears here when a job takes room back from others.");
    const { answer, failure } = view.feeds.standing;
    const open = new Set(failure ? [] : answer?.result.map(({ event }) => event.id));
    const matches = (claim) =>
      listing.matches(claim.claimant, claim.queue, ...claim.victims.map((v) => v.job));
    const [shown, rest] = listing.cut(claims.filter(matches));
    const entries = shown.map((claim) => entry(claim, fate(claim, open), unfolded.has(claim.id), flip, view));
    return h("div.scroll", h("ol.timeline", entries), rest);
  };
}

/** `open` has the ids of the decisions that are known to stand. */
function fate(claim, open) {
  const gone = claim.victims.filter((victim) => victim.gone).length;
  if (gone === claim.victims.length) return ["good", "victims left"];
  if (open.has(claim.id)) return ["warn", "open"];
  return ["plain", gone ? "some victims left" : "nobody has left"];
}

function entry(claim, [tone, word], unfolded, flip, { explain, jaeger }) {
  const victims = (unfolded ? claim.victims : claim.victims.slice(0, FEW)).map((victim) =>
    h(
      "li",
      jobLink(
        victim.job,
        `${victim.kind}/${victim.job}`,
        explain,
        `${claim.id} ${victim.kind}/${victim.job}`,
      ),
      h("span.facts", ` · ${plural(victim.pods.length, "pod")}${victim.gone ? ", gone" : ""}`),
      unfolded && messages(victim.reasons),
    ),
  );
  const hidden = claim.victims.length - victims.length;
  const fold = { onclick: () => flip(claim), "aria-expanded": unfolded, "data-key": `fold ${claim.id}` };
  const time = { datetime: new Date(claim.time * 1000).toISOString() };
  return h(
    `li.${tone}`,
    h("div.line", jobLink(claim.claimant, claim.claimant, explain, claim.id), tag(tone, word)),
    h(
      "p.facts",
      h("time", time, moment(claim.time)),
      ` · queue ${claim.queue}`,
      trace(claim.traceId, jaeger),
    ),
    h("ul.victims", victims),
    unfolded && messages(claim.reasons),
    h("button.fold.facts", fold, hidden ? `${hidden} more, and why` : "Why"),
  );
}

function trace(id, jaeger) {
  if (!id) return null;
  if (!jaeger) return [" · trace ", h("code.id", { title: `${id}\nWith --jaeger, this is a link.` }, id)];
  return [
    " · ",
    h("a", { href: `${jaeger}/trace/${encodeURIComponent(id)}`, target: "_blank" }, "trace in Jaeger"),
  ];
}
