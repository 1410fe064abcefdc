// The tab of a DAG run or a task instance: the fleets and jobs that it has made, changed or waited for.

import { pageAddress } from "../addresses.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { link, placeholder, section, unreachable } from "../parts/basics.js";
import { runCost } from "../parts/cost.js";
import { fleetTable, jobTable } from "../parts/tables.js";
import { logsTab } from "./fleet_tabs.js";
import { removedTable } from "./history.js";
import { jobView } from "./job.js";
import { jobList, readJobs } from "./jobs.js";

export function runView(query) {
  const { dag_id, run_id, task_id } = query;
  // Airflow leaves its placeholder in the address of a task that is not mapped.
  const map_index = /^\d+$/.test(query.map_index) ? query.map_index : null;
  const scope = { dag_id, run_id, task_id, map_index };
  let shownJob = null;
  let shownLog = null;

  async function readFleets(signal) {
    // In this order, a fleet that is removed between the two reads is in both, and not in neither.
    const { fleets } = await get("fleets", scope, signal);
    const history = await get("removed-fleets", scope, signal);
    const live = fleets.filter(({ id }) => !history.fleets.some((removed) => removed.id === id));
    const [only, another] = [...live, ...history.fleets];
    return { live, history, logged: task_id && only && !another ? await readLog(only, signal) : null };
  }

  async function readLog({ conn_id, id }, signal) {
    const fleet = await get(`fleets/${id}`, { conn: conn_id, removed: true }, signal);
    // Without a choice, the log follows the fleet from one failed replica to the next.
    const key = `${id} ${fleet.replicas[0]?.id} ${fleet.past_replicas.at(-1)?.id}`;
    if (shownLog?.id !== id || (!query.log && shownLog.key !== key)) shownLog = { id, key, ...logsTab(fleet, query) };
    await shownLog.read(signal);
    return fleet;
  }

  async function readJobsOfScope(signal) {
    // If a task's tab shows one job, the filter and the page are those of that job's items.
    const reading = [readJobs(task_id ? {} : query, scope, signal), task_id ? get("linked-jobs", scope, signal) : []];
    let [listing, linked] = await Promise.all(reading);
    const [newest] = listing.jobs;
    const ofOneTask = task_id && newest && listing.jobs.every(({ work }) => work.map_index === newest.work.map_index);
    // A sensor's job is another task's, so only the sensor's link names it.
    const watched = linked.length === 1 && !listing.jobs.some(({ id }) => id === linked[0].id) && linked[0];
    const job = watched || (ofOneTask && newest);
    if (task_id && !job && (query.before || query.state)) listing = await readJobs(query, scope, signal);
    if (!job) shownJob = null;
    else if (shownJob?.id !== job.id) {
      shownJob = { id: job.id, ...jobView({ ...query, conn: job.conn_id }, job.id, true) };
    }
    return { listing, detail: await shownJob?.read(signal) };
  }

  function draw([{ live, history, logged }, { listing, detail }, usage]) {
    const anyJobs = listing.jobs.length > 0 || query.state || query.before;
    const earlier = listing.jobs.filter(({ id }) => id !== shownJob?.id);
    const more = history.next && h("p", link(pageAddress("/history", { dag_id, run_id, task_id }), "See them all"));
    const empty = !live.length && !history.fleets.length && !anyJobs && !detail && !listing.unreachable.length;
    return [
      unreachable(listing.unreachable),
      live.length > 0 && section("Fleets", fleetTable(live, { owners: false })),
      history.fleets.length > 0 && section("Removed fleets", removedTable(history.fleets, { owners: false }), more),
      logged && section("Logs", shownLog.draw(logged)),
      detail
        ? [shownJob.draw(detail), earlier.length > 0 && section("Earlier jobs", jobTable(earlier, { dags: false }))]
        : anyJobs && section("Jobs", jobList(query, listing, null, { dags: false })),
      usage && runCost(usage),
      empty && !usage?.rows.length && nothing(task_id ? "task" : "run"),
    ];
  }

  const readUsage = (signal) => (task_id ? null : get("usage", { dag_id, run_id, by: ["task", "fleet"] }, signal));
  const read = (signal) => Promise.all([readFleets(signal), readJobsOfScope(signal), readUsage(signal)]);
  return { feed: { wait: task_id ? 2 : 10 }, read, draw };
}

function nothing(what) {
  return placeholder("Nothing on Warmfleet", h("p", `This ${what} has no job, service or pool that is still kept.`));
}
