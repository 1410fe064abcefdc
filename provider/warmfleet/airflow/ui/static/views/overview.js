// Every service and pool, with the problems first.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { code, placeholder, topTabs, unreachable } from "../parts/basics.js";
import { fleetTable } from "../parts/tables.js";

const EXAMPLE = `with warm_pool("etl", spec={"pool": {"workers": 2}}) as workers:
    PoolJobOperator(task_id="hello", worker_pool=workers, run="echo hello")`;
const HIDDEN = "Shared fleets are left out, as you may not read their connection.";

export function overviewView() {
  return { feed: { wait: 10 }, read: (signal) => get("fleets", {}, signal), draw };
}

function draw({ fleets, unreachable: failures, shared_hidden }) {
  const problems = fleets.filter(({ health }) => health === "failed" || health === "degraded");
  return [
    h("h1.unseen", "Warmfleet"),
    topTabs("Fleets"),
    unreachable(failures),
    fleets.length > 0 && [totals(fleets, problems), fleetTable(fleets)],
    !fleets.length && !failures.length && nothingYet(),
    shared_hidden && h("p.muted.footnote", HIDDEN),
  ];
}

function totals(fleets, problems) {
  const sum = (field) => fleets.reduce((total, fleet) => total + fleet[field], 0);
  const ofKind = (kind) => count(fleets.filter((fleet) => fleet.kind === kind).length, kind).split(" ");
  const items = [
    [problems.length ? "bad" : "good", ...count(problems.length, "problem").split(" ")],
    ["brand", ...ofKind("service")],
    ["brand", ...ofKind("pool")],
    ["busy", number(sum("running_jobs")), "running"],
    ["idle", number(sum("queued_jobs")), "queued"],
  ];
  return h(
    "ul.totals",
    items.map(([tone, amount, text]) => h("li", h("span.badge", { class: tone }, amount), " ", text)),
  );
}

function nothingYet() {
  return placeholder(
    "No services or pools yet",
    h("p", "They appear here as soon as a Dag or the command line starts one."),
    code("Example", EXAMPLE),
  );
}
