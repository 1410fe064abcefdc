// Numbers and times as text. Times are seconds since the epoch, shown in the time zone chosen in Airflow.

import { timeZone } from "./host.js";

const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];

let clockError = 0;

export const now = () => Date.now() / 1000 - clockError;

/** Ages count from the server's times, so a wrong clock here is corrected. The header is only good to the second. */
export function setClock(dateHeader) {
  const error = (Date.now() - Date.parse(dateHeader)) / 1000;
  if (Math.abs(error - clockError) > 5) clockError = error;
}

/** Write a duration in at most two units, as in "3h 12m". */
export function duration(seconds) {
  if (seconds < 0.9995) return `${Number((Math.max(seconds, 0) * 1000).toPrecision(seconds < 0.01 ? 2 : 3))}ms`;
  if (seconds < 10) return `${Number(seconds.toFixed(1))}s`;
  const index = UNITS.findIndex(([, size]) => seconds >= size);
  const [[unit, size], [smallUnit, smallSize] = []] = UNITS.slice(index);
  const rest = Math.floor((seconds % size) / smallSize);
  return `${Math.floor(seconds / size)}${unit}${rest ? ` ${rest}${smallUnit}` : ""}`;
}

export const age = (since) => duration(Math.max(1, Math.round(now() - since)));

const formats = new Map();

/** Write a time as in "2025-01-31 14:05:09". The Swedish locale gives that format. */
export function dateTime(at) {
  const zone = timeZone();
  if (!formats.has(zone)) {
    const options = { dateStyle: "short", timeStyle: "medium" };
    try {
      formats.set(zone, new Intl.DateTimeFormat("sv-SE", { ...options, timeZone: zone }));
    } catch {
      formats.set(zone, new Intl.DateTimeFormat("sv-SE", options));
    }
  }
  return formats.get(zone).format(at * 1000);
}

export const clock = (at) => dateTime(at).slice(-8);

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 2 : 0 });

export const mebibytes = (value) => (value < 1024 ? `${number(value)} MiB` : `${number(value / 1024)} GiB`);

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export function words(status) {
  const text = status.toLowerCase().replaceAll("_", " ");
  return text[0].toUpperCase() + text.slice(1);
}

const ESCAPES = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)?)/g;

/** Return text as a terminal would leave it: without escape sequences, and with only a progress bar's last state. */
export function plainLog(text) {
  const lastState = (line) => line.split("\r").findLast(Boolean) ?? "";
  return text.replace(ESCAPES, "").split("\n").map(lastState).join("\n");
}

/** Return the log of an Airflow task, whose lines are JSON records, as lines that a person can read. */
export function taskLog(text) {
  function readable(line) {
    try {
      const { timestamp, level, event, error_detail: errors = [] } = JSON.parse(line);
      if (/^::(end)?group::/.test(event)) return [];
      const head = `${clock(Date.parse(timestamp) / 1000)} ${level.toUpperCase()} ${event}`;
      return [head, ...errors.map((error) => `${error.exc_type}: ${error.exc_value}`)];
    } catch {
      return [line];
    }
  }
  return plainLog(text.split("\n").flatMap(readable).join("\n"));
}
