// The view of one service or pool: a header that both kinds share, and the chosen tab below it.

import { DEFAULT_CONNECTION, fleetAddress, jobAddress, pageAddress } from "../addresses.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { age, dateTime, plainLog } from "../format.js";
import { resizeButton, takeDownButton } from "../parts/actions.js";
import { badge, code, connectionText, crumbs, facts, link, notice, ownerLink, tabs } from "../parts/basics.js";
import { endpoint, HEALTH_TONES, readiness, timeLeft, versionText } from "../parts/tables.js";
import { inPageWords } from "../wording.js";
import { eventsTab, jobsTab, logsTab } from "./fleet_tabs.js";
import { lifetime } from "./history.js";
import { poolTab } from "./pool.js";
import { serviceTab, update } from "./service.js";
import { versionsTab } from "./versions.js";

// More would not fit their box, and the last line is the one that tells.
const TAIL_LINES = 12;
const SHARED_TABS = { versions: ["Versions", versionsTab], logs: ["Logs", logsTab], events: ["Events", eventsTab] };
const TABS = {
  pool: { "": ["Overview", poolTab], jobs: ["Jobs", jobsTab], ...SHARED_TABS },
  service: { "": ["Overview", serviceTab], ...SHARED_TABS },
};

/** A tab is made from the fleet and the query, and has `read(signal)` and `draw(fleet, data)`. */
export function fleetView(query, id) {
  const conn = query.conn ?? DEFAULT_CONNECTION;
  let chosen, tab;

  async function read(signal) {
    const fleet = await get(`fleets/${id}`, { conn, removed: true }, signal);
    chosen = Object.hasOwn(TABS[fleet.kind], query.tab) ? query.tab : "";
    tab ??= TABS[fleet.kind][chosen][1](fleet, query);
    return { fleet, data: await tab.read(signal) };
  }

  function draw({ fleet, data }) {
    const item = ([name, [text]]) => [fleetAddress(conn, id, { tab: name }), text, name === chosen];
    const wholeLog = chosen !== "logs" && link(fleetAddress(conn, id, { tab: "logs" }), "Read the whole log");
    const lastLines = plainLog(fleet.log_tail).split("\n").slice(-TAIL_LINES).join("\n");
    const tail = lastLines && [code("The end of the log", lastLines), wholeLog];
    const listing = fleet.removed_at ? link(pageAddress("/history"), "History") : link(pageAddress("/"), "Fleets");
    const updating = update(fleet);
    const explained = updating && fleet.health === "changing";
    return [
      crumbs(listing, fleet.name),
      header(fleet),
      fleet.reason && !explained && notice(HEALTH_TONES[fleet.health], null, inPageWords(plainLog(fleet.reason)), tail),
      fleet.warnings.map((warning) => notice("warn", null, warning)),
      updating,
      tabs(fleet.name, Object.entries(TABS[fleet.kind]).map(item)),
      h(".tab", { key: `tab ${chosen}` }, tab.draw(fleet, data)),
    ];
  }

  return { feed: { conn, wait: query.tab === "logs" ? 1 : 5 }, read, draw };
}

function header(fleet) {
  const buttons = h(".buttons", resizeButton(fleet), takeDownButton(fleet));
  return h(
    "header.card",
    h(".title", h("h1", fleet.name), badge(fleet.status), buttons),
    facts([
      ["Kind", fleet.kind === "pool" ? "Pool" : "Service"],
      ["Ready", !fleet.removed_at && readiness(fleet)],
      ["Version", versionText(fleet)],
      ["Endpoint", endpoint(fleet.endpoint)],
      ["Scaling", fleet.policy],
      ["Resources", fleet.requested_resources],
      ["Dag run", ownerLink(fleet.owner) ?? "Shared"],
      [
        "Made for",
        fleet.one_off_job && link(jobAddress(fleet.conn_id, fleet.one_off_job), `Job #${fleet.one_off_job}`),
      ],
      ["Connection", connectionText(fleet)],
      ["Removed", fleet.removed_at && dateTime(fleet.removed_at)],
      fleet.removed_at ? ["Lifetime", lifetime(fleet)] : ["Age", age(fleet.created_at)],
      ["Time left", timeLeft(fleet)],
    ]),
  );
}
