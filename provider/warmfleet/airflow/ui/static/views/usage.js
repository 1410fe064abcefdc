// Worker time and its estimated cost, by day and DAG. Choosing a DAG divides its time by task.

import { amended } from "../addresses.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { chooser, link, muted, placeholder, section, topTabs, unreachable } from "../parts/basics.js";
import { FLEET, TASK, priceNote, timeTable, totalFacts } from "../parts/cost.js";

const PERIODS = [
  ["1", "Today"],
  ["7", "Last 7 days"],
  ["30", "Last 30 days"],
  ["90", "Last 90 days"],
];
const HIDDEN = "The time that belongs to no Dag is left out, as you may not read its connection.";
const DAY = ["Day (UTC)", (row) => row.day];
const DAG = ["Dag", dagName, "name"];

export function usageView(query) {
  const { dag_id } = query;
  const days = PERIODS.some(([value]) => value === query.days) ? query.days : "7";

  async function read(signal) {
    const groupings = dag_id ? [["day"], ["task"], ["fleet"]] : [["day", "dag"], ["dag"], ["fleet"]];
    return Promise.all(groupings.map((by) => get("usage", { by, days, dag_id }, signal)));
  }

  function draw([daily, named, fleets]) {
    const part = (title, naming, rows) => section(title, timeTable(title, naming, rows));
    const newestFirst = daily.rows.toSorted((one, other) => other.day.localeCompare(one.day));
    const content = [
      totalFacts(daily.total),
      priceNote(daily.total),
      dag_id ? part("By task", [TASK], named.rows) : part("By Dag", [DAG], named.rows),
      dag_id ? part("By day", [DAY], newestFirst) : part("By day and Dag", [DAY, DAG], newestFirst),
      part("By fleet", [FLEET], fleets.rows),
    ];
    const chosen = dag_id && h("p", "Only ", h("b", dag_id), ". ", link(amended({ dag_id: null }), "Show all Dags"));
    return [
      h("h1.unseen", "Usage"),
      topTabs("Usage"),
      unreachable(daily.unreachable),
      h(".filters", chooser("Period", "days", days, PERIODS), chosen),
      daily.rows.length > 0 ? h(".usage", content) : !daily.unreachable.length && nothing(),
      daily.shared_hidden && !dag_id && h("p.muted.footnote", HIDDEN),
    ];
  }

  // The sums can cover millions of rows, so a job's start or end is no reason to add them up again.
  return { feed: { wait: 10 }, pauseMs: 30_000, read, draw };
}

function dagName({ dag_id, deployment, local }) {
  if (!dag_id) return muted("No Dag (shared)");
  return local ? link(amended({ dag_id }), dag_id) : [dag_id, " ", muted(`in ${deployment}`)];
}

function nothing() {
  return placeholder("No worker time", h("p", "Nothing that you may see has run in this period."));
}
