// The dialog that explains one job. It costs the arbiter a plan, so it is asked for once, on request.

import { get } from "./api.js";
import { $, empty, fill, h, loading, messages, tag } from "./dom.js";
import { number, plural, sentence } from "./format.js";
import { verdictTag } from "./waiting.js";

const dialog = $("dialog");
let latest;

$("dialog button").onclick = () => dialog.close();
dialog.onclick = (event) => event.target === dialog && dialog.close();

export async function explain(cluster, job) {
  fill($("dialog h2"), job.split("/").slice(-2).join("/"));
  fill($("dialog .body"), loading("Asking the arbiter…"));
  dialog.showModal();
  const question = (latest = get("explain", { cluster, job }));
  const content = await question.then(
    ({ result }) => explanation(result),
    (failure) => empty(sentence(failure.message)),
  );
  if (question === latest) fill($("dialog .body"), content);
}

function explanation(why) {
  const facts = [
    why.kind,
    why.queue ? `queue ${why.queue}` : "no queue",
    `${plural(why.running, "pod")} running`,
    `${number(why.pending)} pending`,
    `gang minimum ${number(why.minimum)}`,
  ];
  const check = ({ rule, passed, reason }) =>
    h(
      "li",
      tag(passed ? "good" : "bad", `${rule} ${passed ? "passes" : "fails"}`),
      h("span", reason.message),
    );
  const spared = ({ rule, code, pods, examples }) => [
    h("p", h("b", plural(pods, "pod")), ` by rule ${rule} (${code})`),
    messages(examples),
  ];
  return [
    h("p.facts", facts.join(" · ")),
    why.decisions.map((decision) =>
      h("div.verdict", verdictTag(decision.verdict), messages(decision.reasons)),
    ),
    why.evictedBy.map((claim) =>
      h("div.verdict", tag("warn", `must leave for ${claim.job}`), messages(claim.reasons)),
    ),
    !why.decisions.length &&
      !why.evictedBy.length &&
      h("div.verdict", tag("good", why.pending ? "no decision" : "running")),
    why.remedies.length && [h("h3", "What would let it start"), messages(why.remedies)],
    why.checks.length && [h("h3", "Checks, in order"), h("ul.checks", why.checks.map(check))],
    why.spared.length && [h("h3", "Pods that were spared"), why.spared.map(spared)],
  ];
}
