// The services and pools that have been taken down, the latest first.

import { DEFAULT_CONNECTION, fleetAddress } from "../addresses.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { dateTime, duration } from "../format.js";
import { badge, link, muted, ownerLink, placeholder, table, topTabs, unreachable } from "../parts/basics.js";
import { filterForm, resetFilterForm } from "../parts/filters.js";
import { paged } from "../parts/pager.js";
import { HEALTH_TONES, reasonNote } from "../parts/tables.js";

const FORMERLY = { LIVE: "Was live", ROLLING_OUT: "Was rolling out", CANDIDATE: "Was a candidate" };

export const lifetime = (fleet) => duration(fleet.removed_at - fleet.created_at);

/** A removed fleet's versions have the statuses that they last had. */
export function versionBadge(fleet, status) {
  return fleet.removed_at && FORMERLY[status] ? badge("REMOVED", FORMERLY[status]) : badge(status);
}

export function historyView(query) {
  const { name, dag_id, run_id, task_id, before } = query;
  const filtered = name || dag_id || run_id || task_id || before;
  resetFilterForm(query);

  function draw({ fleets, next, unreachable: failures }) {
    const nothing = filtered
      ? placeholder("No removed fleet matches", h("p", "A filter must match exactly."))
      : placeholder("Nothing has been taken down", h("p", "A removed service or pool stays here, with its logs."));
    return [
      h("h1.unseen", "History"),
      topTabs("History"),
      unreachable(failures),
      filterForm(query, { name: "Name", dag_id: "Dag", run_id: "Run" }),
      paged(query, next, fleets.length ? removedTable(fleets) : !failures.length && !next && nothing),
    ];
  }

  const read = (signal) => get("removed-fleets", { name, dag_id, run_id, task_id, before }, signal);
  return { feed: { wait: 10 }, read, draw };
}

export function removedTable(fleets, { owners = true } = {}) {
  const columns = [
    ["Name", (fleet) => link(fleetAddress(fleet.conn_id, fleet.id), h("b", fleet.name)), "name"],
    ["Kind", (fleet) => (fleet.kind === "pool" ? "Pool" : "Service")],
    ["Status", (fleet) => (fleet.health === "failed" ? badge("FAILED", "Failed, removed") : badge(fleet.status))],
    owners && ["Dag run", (fleet) => ownerLink(fleet.owner) ?? muted("Shared"), "clipped"],
    fleets.some((fleet) => fleet.conn_id !== DEFAULT_CONNECTION) && ["Connection", (fleet) => fleet.conn_id],
    ["Removed", (fleet) => dateTime(fleet.removed_at)],
    ["Lifetime", lifetime],
  ];
  const note = (fleet) => reasonNote(HEALTH_TONES[fleet.health], fleet.reason, fleet.last_log_line);
  return table("Removed fleets", columns, fleets, { key: (fleet) => `${fleet.conn_id} ${fleet.id}`, note });
}
