// Amounts and times, for people.

const UNITS = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const SPANS = [
  [86400, "d"],
  [3600, "h"],
  [60, "min"],
];
const NUMBERS = [0, 1, 2].map((digits) => new Intl.NumberFormat("en", { maximumFractionDigits: digits }));

export const number = (value) => NUMBERS[value < 10 ? 2 : value < 1000 ? 1 : 0].format(value);
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (part, whole) => `${whole ? Math.round((100 * part) / whole) : 0}%`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const most = (values) => values.reduce((best, value) => Math.max(best, value), 0);

const inBytes = (resource) => /(memory|storage)$|hugepages-/.test(resource);

/** The smallest amount that a pod commonly asks for. */
export const unit = (resource) => (resource === "cpu" ? 1000 : inBytes(resource) ? 2 ** 30 : 1);

export function amount(resource, value) {
  if (resource === "cpu") return value && value < 1000 ? `${value}m` : number(value / 1000);
  if (!inBytes(resource) || !value) return number(value);
  const power = Math.floor(Math.log2(value) / 10);
  return number(value / 1024 ** power) + UNITS[power];
}

/** Devices come first, then cpu and memory. */
export function byImportance(a, b) {
  const rank = (name) => (name.includes("/") ? !/gpu/i.test(name) - 2 : ({ cpu: 0, memory: 1 }[name] ?? 2));
  return rank(a) - rank(b) || a.localeCompare(b);
}

export const shortName = (resource) => resource.split("/").pop();

export const describe = (requests) =>
  Object.keys(requests)
    .filter((resource) => resource !== "pods")
    .sort(byImportance)
    .map((resource) => `${amount(resource, requests[resource])} ${shortName(resource)}`)
    .join(", ");

export function since(time) {
  const seconds = Date.now() / 1000 - time;
  const [length, name] = SPANS.find(([length]) => seconds >= length) ?? [];
  return name ? `${Math.floor(seconds / length)} ${name}` : "under a minute";
}

export function moment(time) {
  const date = new Date(time * 1000);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return date.toLocaleString("en", {
    ...day,
    hour: "2-digit",
    minute: "2-digit",
    second: "2-digit",
    hour12: false,
  });
}

/** A first word that may be a name keeps its case. */
export const sentence = (text) =>
  text.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase()).replace(/[^.?]$/, "$&.");
