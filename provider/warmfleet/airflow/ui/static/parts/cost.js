// Worker time and its estimated cost, as the Usage view and a run's tab show them.

import { h } from "../dom.js";
import { count, duration, number } from "../format.js";
import { facts, meter, muted, section, table } from "./basics.js";

const MOST_ROWS = 200;
const HOW_TO_PRICE = [
  "Set ",
  h("code", "hourly_cost"),
  " in a spec's resources, or ",
  h("code", "hourly_rates"),
  " in the controller's settings.",
];

const seconds = (time) => time.busy_seconds + time.idle_seconds;

/** Write worker time in hours. Less than an hour is easier to read in minutes and seconds. */
const hours = (amount) => (amount >= 3600 ? `${number(amount / 3600)} h` : amount > 0 ? duration(amount) : null);

/** Write a cost. A "+" marks a sum that leaves out time with no price. */
function money({ priced_cost: cost, unpriced_seconds }) {
  if (cost == null) return null;
  const digits = cost > 0 && cost < 0.01 ? 4 : 2;
  const amount = cost.toLocaleString("en", { style: "currency", currency: "USD", maximumFractionDigits: digits });
  return unpriced_seconds ? `${amount}+` : amount;
}

export function totalFacts(total) {
  return facts([
    ["Estimated cost", money(total)],
    ["Worker time", hours(seconds(total))],
    ["Busy", hours(total.busy_seconds)],
    ["Idle", hours(total.idle_seconds)],
  ]);
}

export function priceNote({ priced_cost, unpriced_seconds }) {
  if (priced_cost == null) return h("p.muted.footnote", "No price is known. ", HOW_TO_PRICE);
  const left = `${hours(unpriced_seconds)} in all`;
  const gap = unpriced_seconds > 0 && [` A + marks a sum that leaves out time with no price, ${left}. `, HOW_TO_PRICE];
  return h("p.muted.footnote", "Costs are estimates: worker time multiplied by an hourly price.", gap);
}

/** Draw rows of worker time after the columns that name them. Each bar compares its row with the largest. */
export function timeTable(label, naming, rows) {
  const most = rows.reduce((largest, row) => Math.max(largest, seconds(row)), 0);
  const bar = (row) =>
    meter(`${Math.round((100 * row.busy_seconds) / seconds(row))}% busy`, most, [
      ["busy", row.busy_seconds],
      ["idle", row.idle_seconds],
    ]);
  const columns = [
    ...naming,
    ["Worker time", bar, "share"],
    ["Busy", (row) => hours(row.busy_seconds), "amount"],
    ["Idle", (row) => hours(row.idle_seconds), "amount"],
    rows.some((row) => row.priced_cost != null) && ["Estimated cost", money, "amount"],
  ];
  const key = (row) => JSON.stringify([row.day, row.deployment, row.dag_id, row.task_id, row.fleet]);
  const left = rows.length - MOST_ROWS;
  return [
    table(label, columns, rows.slice(0, MOST_ROWS), { key }),
    left > 0 && h("p.muted", `The total includes ${count(left, "more row")}. See `, h("code", "warmfleet usage"), "."),
  ];
}

export const TASK = ["Task", (row) => row.task_id ?? muted("No task"), "name"];
export const FLEET = ["Fleet", (row) => row.fleet, "name"];

/** Draw what one DAG run has used, if anything. */
export function runCost({ rows, total }) {
  const content = [totalFacts(total), timeTable("Usage", [TASK, FLEET], rows), priceNote(total)];
  return rows.length > 0 && section("Usage", h(".usage", content));
}
