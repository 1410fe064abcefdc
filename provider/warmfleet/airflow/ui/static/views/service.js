// A service's overview: its traffic, and its replicas by version. Also the progress of an update, for either kind.

import { h } from "../dom.js";
import { count, duration, plainLog } from "../format.js";
import { discardButton, promoteButton } from "../parts/actions.js";
import { badge, meter, muted, ownerLink, section } from "../parts/basics.js";
import { chart } from "../parts/chart.js";
import { notableReplicas, replicaTable, sampleReader } from "../parts/replicas.js";
import { replicaNoun } from "../parts/sizes.js";
import { endpoint } from "../parts/tables.js";
import { versionBadge } from "./history.js";

const LATENCY = [
  { field: "latency_p50", name: "Median", tone: "busy" },
  { field: "latency_p95", name: "95%", tone: "held", dashed: true },
];
const REPLICAS = [
  { field: "ready", name: "Ready", tone: "good" },
  { field: "target", name: "Target", tone: "idle", dashed: true },
];

const ROUGH = "These latencies are rough: this service's balancer has been running since Warmfleet 0.1.0.";

const latency = (seconds) => (seconds < 1 ? duration(seconds) : `${Number(seconds.toPrecision(3))}s`);

export function serviceTab(first, query) {
  const charts = [
    chart("Requests", [{ field: "requests_per_second", name: "Per second", tone: "busy" }]),
    chart("Errors (5xx only)", [{ field: "errors_per_second", name: "Per second", tone: "bad" }]),
    chart("Latency", LATENCY, { format: latency }),
    chart("Replicas", REPLICAS, { whole: true }),
  ];

  function draw(fleet, samples) {
    const replicas = notableReplicas(fleet);
    const numbers = [...new Set(replicas.map(({ version }) => version))].sort((a, b) => b - a);
    const columns = [["Address", ({ address, gone }) => (address && !gone ? h("code", address) : null)]];
    const groups = numbers.map((number) => {
      const status = fleet.versions.find((version) => version.number === number)?.status;
      const members = replicas.filter(({ version }) => version === number);
      const title = h("h3.title", `Version ${number}`, status && versionBadge(fleet, status));
      return h(
        ".group",
        { key: number },
        title,
        replicaTable(`Replicas of version ${number}`, fleet, members, query, columns),
      );
    });
    return [
      (samples.length > 0 || !fleet.removed_at) &&
        h(
          ".charts",
          charts.map((each) => each(samples)),
        ),
      samples.at(-1)?.latency_is_rough && h("p.muted.footnote", ROUGH),
      section("Replicas", groups.length ? groups : h("p.muted", "None now.")),
    ];
  }

  return { read: sampleReader(first), draw };
}

/** Show the progress of an update, if one is under way. A fleet's first version counts only if it is gated. */
export function update(fleet) {
  const version = fleet.versions.find(({ number }) => number === fleet.version);
  const pending = ["ROLLING_OUT", "CANDIDATE"].includes(version.status);
  if (!pending || fleet.removing || fleet.removed_at || !(fleet.live_version || version.gated)) return null;
  const members = fleet.replicas.filter((replica) => replica.version === version.number);
  const ready = members.filter(({ status }) => status === "READY").length;
  const needed = version.status === "CANDIDATE" ? ready : Math.max(fleet.target, members.length);
  const progress = `${ready} of ${count(needed, `new ${replicaNoun(fleet)}`)} ready`;
  const mode = version.gated ? "Gated" : { rolling: "Rolling", blue_green: "Blue-green" }[version.mode];
  const buttons = h(".buttons", promoteButton(fleet, version), discardButton(fleet, version));
  return h(
    "section.card.update",
    { "aria-label": "Update" },
    h(".title", h("h2", `${mode} update to version ${version.number}`), badge(version.status), buttons),
    h(
      "p.list",
      needed > 0 &&
        h(
          "span.readiness",
          meter(progress, needed, [
            ["good", ready],
            ["busy", members.length - ready],
          ]),
          progress,
        ),
      fleet.preview_endpoint && h("span", muted("Preview "), endpoint(fleet.preview_endpoint)),
      version.owner && h("span", muted("From "), ownerLink(version.owner)),
    ),
    fleet.health === "changing" && fleet.reason && h("p.muted", plainLog(fleet.reason)),
  );
}
