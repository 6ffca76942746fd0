// Prints a cluster's stored decisions, and then each new one.
//   npm ci && BERTH_NATS_URL=nats://127.0.0.1:4222 node subscriber.mjs [CLUSTER]

import { inflateSync } from "node:zlib";
import { jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";

// In a subject, each byte other than a letter, a digit or "-" is "_" and two hex digits.
const token = (name) =>
  name.replace(/[^A-Za-z0-9-]/gu, (unsafe) => Buffer.from(unsafe).toString("hex").replace(/../g, "_$&"));

const cluster = token(process.argv[2] ?? "default");
const stream = `berth_v1_decisions_${cluster}`;
const subject = `berth.v1.decisions.${cluster}.*`;

const url = new URL(process.env.BERTH_NATS_URL ?? "nats://127.0.0.1:4222");
const nats = await connect({
  servers: url.host,
  user: decodeURIComponent(url.username) || undefined,
  pass: decodeURIComponent(url.password) || undefined,
  tls: process.env.BERTH_NATS_CA ? { caFile: process.env.BERTH_NATS_CA } : undefined,
  maxReconnectAttempts: -1,
});
const { streams } = await jetstreamManager(nats, { checkAPI: false });

// Reading by position needs no consumer, so berth's `client` user may do it. Store `position` to resume.
let position = 0;
for (;;) {
  const stored = await streams
    .getMessage(stream, { seq: position + 1, next_by_subj: subject })
    .catch((error) => console.error(`cannot read ${stream}: ${error.message}`));
  if (!stored) {
    await new Promise((resume) => setTimeout(resume, 500));
    continue;
  }
  const deflated = stored.header?.get("Content-Encoding") === "deflate";
  const event = JSON.parse(Buffer.from(deflated ? inflateSync(stored.data) : stored.data));
  console.log(event.verdict, event.job, JSON.stringify({ placement: event.placement, evict: event.evict }));
  position = stored.seq;
}
