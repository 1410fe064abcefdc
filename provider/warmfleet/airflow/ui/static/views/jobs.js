// All jobs, filtered and paged by the server. The filters live in the address.

import { pageAddress } from "../addresses.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { chooser, link, placeholder, topTabs, unreachable } from "../parts/basics.js";
import { filterForm, resetFilterForm } from "../parts/filters.js";
import { FIRST_PAGE, paged } from "../parts/pager.js";
import { jobTable } from "../parts/tables.js";

const STATES = {
  "": ["All", {}],
  unfinished: ["Unfinished", { active: true }],
  waiting: ["Waiting", { waiting: true }],
  running: ["Running", { status: ["STARTING", "RUNNING", "CANCELLING"] }],
  succeeded: ["Succeeded", { status: "SUCCEEDED" }],
  failed: ["Failed", { status: ["FAILED", "FAILED_SETUP", "FAILED_PRECHECKS", "FAILED_NO_RESOURCE"] }],
  cancelled: ["Cancelled", { status: "CANCELLED" }],
};
const TEXT_FILTERS = { name: "Name", pool: "Pool", dag_id: "Dag", run_id: "Run", task_id: "Task" };

const stateFilter = (state) => (Object.hasOwn(STATES, state ?? "") ? STATES[state ?? ""][1] : {});
export const readJobs = (query, filters, signal) =>
  get("jobs", { before: query.before, ...stateFilter(query.state), ...filters }, signal);

function stateChooser(query) {
  const options = Object.entries(STATES).map(([value, [text]]) => [value, text]);
  return chooser("Status", "state", query.state, options, FIRST_PAGE);
}

/** List the jobs of a pool, a batch or a run. */
export function jobList(query, { jobs, next }, nothing, options) {
  const filtered = query.state || query.before;
  return [
    (filtered || next || jobs.length > 1) && h(".filters", stateChooser(query)),
    paged(query, next, jobs.length ? jobTable(jobs, options) : h("p.muted", filtered ? "No job matches." : nothing)),
  ];
}

export function jobsView(query) {
  const filters = Object.fromEntries(Object.keys(TEXT_FILTERS).map((name) => [name, query[name]]));
  const filtered = query.state || query.before || Object.values(filters).some(Boolean);
  resetFilterForm(query);

  function draw({ jobs, next, unreachable: failures }) {
    const nothing = filtered
      ? placeholder(
          "No job matches",
          h("p", "A filter must match exactly. ", link(pageAddress("/jobs"), "Clear the filters")),
        )
      : placeholder("No jobs yet", h("p", "The jobs of the Dags that you may read appear here as they are submitted."));
    return [
      h("h1.unseen", "Jobs"),
      topTabs("Jobs"),
      unreachable(failures),
      filterForm(query, TEXT_FILTERS, stateChooser(query)),
      paged(query, next, jobs.length ? jobTable(jobs) : !failures.length && !next && nothing),
    ];
  }

  return { feed: { wait: 10 }, read: (signal) => readJobs(query, filters, signal), draw };
}
