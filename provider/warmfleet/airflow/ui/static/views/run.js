// The tab of a DAG run or a task instance: only what it owns.

import { get } from "../api.js";
import { h } from "../dom.js";
import { placeholder, section, unreachable } from "../parts/basics.js";
import { fleetTable, jobTable } from "../parts/tables.js";
import { jobView } from "./job.js";
import { jobList, readJobs } from "./jobs.js";

export function runView(query) {
  const { dag_id, run_id, task_id } = query;
  // Airflow leaves its placeholder in the address of a task that is not mapped.
  const map_index = /^\d+$/.test(query.map_index) ? query.map_index : null;
  const scope = { dag_id, run_id, task_id, map_index };
  let latest = null;

  async function read(signal) {
    // If a task's tab shows one job, the filter and the page are those of that job's items.
    const reading = [get("fleets", scope, signal), readJobs(task_id ? {} : query, scope, signal)];
    let [{ fleets }, listing] = await Promise.all(reading);
    const [job] = listing.jobs;
    const ofOneTask = task_id && job && listing.jobs.every(({ work }) => work.map_index === job.work.map_index);
    if (task_id && !ofOneTask && (query.before || query.state)) listing = await readJobs(query, scope, signal);
    if (!ofOneTask) latest = null;
    else if (latest?.id !== job.id) latest = { id: job.id, ...jobView({ ...query, conn: job.conn_id }, job.id, true) };
    return { fleets, listing, detail: await latest?.read(signal) };
  }

  function draw({ fleets, listing, detail }) {
    const anyJobs = listing.jobs.length > 0 || query.state || query.before;
    const earlier = listing.jobs.slice(1);
    return [
      unreachable(listing.unreachable),
      fleets.length > 0 && section("Fleets", fleetTable(fleets, { owners: false })),
      detail
        ? [latest.draw(detail), earlier.length > 0 && section("Earlier jobs", jobTable(earlier, { dags: false }))]
        : anyJobs && section("Jobs", jobList(query, listing, null, { dags: false })),
      !fleets.length && !anyJobs && !listing.unreachable.length && nothing(task_id ? "task" : "run"),
    ];
  }

  return { feed: { wait: task_id ? 2 : 10 }, read, draw };
}

function nothing(what) {
  return placeholder(
    "Nothing on Warmfleet",
    h("p", `This ${what} has no job, and no service or pool that is still up.`),
  );
}
