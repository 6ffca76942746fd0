// Says whether what the page shows can be trusted.

import { $, fill, h } from "./dom.js";
import { moment, sentence } from "./format.js";

// By the code of a failure, the gravest first: a word for it, and what follows from it.
const TROUBLES = [
  ["locked", "Locked", ""],
  ["offline", "Offline", "The page keeps trying."],
  ["stale", "Stale", "berth decides nothing until sync is back."],
];

export function showHealth(site, feeds) {
  const failed = [site, ...feeds].filter((feed) => feed.failure);
  const [word, tone, notice] = failed.length ? trouble(failed) : health(site, feeds);
  $("#status").className = `tag ${tone}`;
  fill($("#status"), word);
  $("#login").hidden = word !== "Locked";
  fill($("#notices"), notice && word !== "Locked" && h(`div.notice.${tone}`, notice));
}

function trouble(failed) {
  const [code, word, advice] =
    TROUBLES.find(([code]) => failed.some((feed) => feed.failure.code === code)) ?? [];
  const causes = failed
    .filter((feed) => !code || feed.failure.code === code)
    .map((feed) => feed.failure.message);
  const times = failed.map((feed) => feed.time).filter(Boolean);
  const dated = times.length && `Faded panels show what was known at ${moment(Math.min(...times))}.`;
  const headline = (code ? causes.slice(0, 1) : [...new Set(causes)]).map(sentence).join(" ");
  const notice = [h("strong", headline), h("p", [dated, advice].filter(Boolean).join(" "))];
  return [word ?? "Degraded", code === "stale" ? "warn" : "bad", notice];
}

function health(site, feeds) {
  if (!site.answer || feeds.some((feed) => !feed.answer)) return ["Loading", "plain"];
  if (!feeds.length) {
    const advice = h("p", "Start ", h("code", "berth serve sync"), ", and it will appear here.");
    return ["No cluster", "plain", [h("strong", "There is no cluster on the bus yet."), advice]];
  }
  const gaps = [...new Set(feeds.flatMap((feed) => feed.answer.incomplete ?? []))];
  if (!gaps.length) return ["Live", "good"];
  const list = h(
    "ul",
    gaps.slice(0, 5).map((gap) => h("li", gap)),
    gaps[5] && h("li", `and ${gaps.length - 5} more`),
  );
  return ["Incomplete", "warn", [h("strong", "Sync could not read all of the cluster."), list]];
}
