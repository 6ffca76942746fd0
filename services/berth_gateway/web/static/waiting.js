// The jobs that have a standing decision, with its reasons.

import { Listing, empty, h, messages, tag } from "./dom.js";
import { describe, number, plural, since } from "./format.js";

// In the order of the list.
const VERDICTS = {
  wait: ["plain", "waits"],
  claim: ["warn", "claims room"],
  recall: ["warn", "recalled"],
  reject: ["bad", "rejected"],
  start: ["good", "can start"],
};
const ORDER = Object.keys(VERDICTS);

export const verdictTag = (verdict) => tag(...(VERDICTS[verdict] ?? ["plain", verdict]));

/** A job's name, which opens its explanation. */
export const jobLink = (name, id, explain, key = id) =>
  h("button.link.job", { onclick: () => explain(id), "data-key": key, title: `Explain ${id}` }, name);

export function waitingPanel(redraw) {
  const listing = new Listing("#waiting", 20, redraw);
  const matches = ({ event }) =>
    terms(event).includes(listing.query) ||
    listing.matches(event.job, event.queue, ...event.reasons.map((reason) => reason.message));
  const search = (text) => {
    listing.search.value = listing.query === text ? "" : text;
    listing.search.oninput();
  };

  return ({ feeds, explain }) => {
    const decisions = feeds.standing.answer.result;
    const unqueued = feeds.queues.answer?.result.unqueued;
    const strays =
      unqueued && h("p.notice", `berth decides nothing for ${plural(unqueued, "waiting job")} in no queue.`);
    if (!decisions.length) return [strays, empty(strays ? "No job waits in a queue." : "No job is waiting.")];
    const rank = ({ event }) => ORDER.indexOf(event.verdict);
    const sorted = decisions
      .filter(matches)
      .sort((a, b) => rank(a) - rank(b) || (a.created ?? 2e10) - (b.created ?? 2e10));
    const [shown, rest] = listing.cut(sorted);
    const chips = shortcuts(decisions).map(([term, count]) => {
      const state = { onclick: () => search(term), "aria-pressed": listing.query === term, "data-key": term };
      const word = term.split(":")[1];
      return h("button.chip", state, VERDICTS[word]?.[1] ?? word, h("b", number(count)));
    });
    const entries = h(
      "ul.entries",
      shown.map((decision) => entry(decision, explain)),
    );
    return [strays, h("div.chips", chips), h("div.scroll", entries, rest)];
  };
}

/** The searches that select a decision exactly. Only what holds a job back counts as a reason. */
function terms({ queue, verdict, reasons }) {
  const codes = ["wait", "reject"].includes(verdict) ? reasons.map((reason) => `reason:${reason.code}`) : [];
  return [`queue:${queue.toLowerCase()}`, `is:${verdict}`, ...new Set(codes)];
}

/** The verdicts and the commonest reasons, each as its search and its count. */
function shortcuts(decisions) {
  const counts = new Map();
  for (const term of decisions.flatMap(({ event }) => terms(event)))
    counts.set(term, (counts.get(term) ?? 0) + 1);
  const ofKind = (kind) => [...counts].filter(([term]) => term.startsWith(kind)).sort((a, b) => b[1] - a[1]);
  return [...ofKind("is:"), ...ofKind("reason:").slice(0, 5)];
}

function entry({ event, created, pods, requests }, explain) {
  const facts = [
    `queue ${event.queue}`,
    plural(pods, "pod"),
    describe(requests),
    created && `age ${since(created)}`,
  ];
  const id = `${event.kind}/${event.job}`;
  return h(
    "li",
    h("div.line", jobLink(event.job, id, explain, `${id} ${event.verdict}`), verdictTag(event.verdict)),
    h("p.facts", facts.filter(Boolean).join(" · ")),
    messages(event.reasons.slice(0, event.verdict === "claim" ? 1 : 3)),
  );
}
