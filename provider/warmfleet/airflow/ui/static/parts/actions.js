// The buttons that change something. Each is shown only to a user who may use it, and asks first.

import { pageAddress } from "../addresses.js";
import { send } from "../api.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { go } from "../host.js";
import { checkbox, confirmAction, numberField } from "./dialog.js";
import { governingVersion, replicaNoun, resizeWarning, sizeText, zeroWarning } from "./sizes.js";

const PURGE = "Forget what cannot be confirmed as stopped. It may go on running.";

function button(subject, text, question, label) {
  const props = { key: text, class: question.danger && "risky", "aria-label": label };
  return subject.may_edit && h("button", { ...props, onclick: () => confirmAction({ verb: text, ...question }) }, text);
}

function post(fleet, verb, body, query) {
  return send("POST", `fleets/${fleet.id}/${verb}`, { conn: fleet.conn_id, ...query }, body);
}

export function resizeButton(fleet) {
  if (fleet.removing || fleet.one_off_job) return null;
  const ranged = fleet.kind === "pool" || fleet.can_autoscale || fleet.min_replicas < fleet.max_replicas;
  return button(fleet, "Resize", {
    title: `Resize ${fleet.name}?`,
    text: `The ${replicaNoun(fleet)}s that stay are not restarted. The size holds until a spec is next applied.`,
    fields: ranged
      ? [numberField("low", "Minimum", fleet.min_replicas), numberField("high", "Maximum", fleet.max_replicas)]
      : [numberField("low", "Replicas", fleet.min_replicas)],
    warn: ({ low, high = low }) => high && Number(high) === 0 && zeroWarning(fleet),
    act: ({ low, high = low }) => post(fleet, "resize", { min_replicas: Number(low), max_replicas: Number(high) }),
  });
}

export function takeDownButton(fleet) {
  const jobs = fleet.queued_jobs + fleet.running_jobs;
  const loss = fleet.kind === "service" ? "Its endpoint closes, and its" : "Its";
  async function act(chosen) {
    // A browser or a proxy may rewrite other names in a path, and the id decides anyway.
    const name = /^\w[\w.-]*$/.test(fleet.name) ? fleet.name : "-";
    const options = { cancel_jobs: Boolean(chosen.cancel_jobs), purge: Boolean(chosen.purge) };
    try {
      await send("DELETE", `fleets/${name}`, { conn: fleet.conn_id, id: fleet.id, ...options });
    } catch (error) {
      const way = fleet.may_cancel ? ", or tick “Cancel its unfinished jobs”." : ".";
      throw new Error(error.message.replace(", or take it down with cancel_jobs=True (--cancel-jobs).", way));
    }
    go(pageAddress("/"));
  }
  return button(fleet, "Take down", {
    title: `Take down ${fleet.name}?`,
    text: `${loss} ${replicaNoun(fleet)}s are stopped. This cannot be undone.`,
    fields: [
      fleet.kind === "pool" && fleet.may_cancel && checkbox("cancel_jobs", `Cancel its unfinished jobs (${number(jobs)} now)`),
      fleet.removing && checkbox("purge", PURGE),
    ],
    danger: true,
    act,
  });
}

export function removeReplicaButton(fleet, replica) {
  if (replica.gone) return null;
  const name = `${replicaNoun(fleet)} ${replica.id}`;
  const question = {
    title: `Remove ${name}?`,
    text: "It finishes what it is doing, stops, and is replaced.",
    fields: [replica.status === "FAILED_CLEANUP" && checkbox("purge", PURGE)],
    danger: true,
    act: ({ purge }) => post(fleet, `replicas/${replica.id}/down`, undefined, { purge: Boolean(purge) }),
  };
  return button(fleet, "Remove", question, `Remove ${name}`);
}

export function promoteButton(fleet, { number: version, status }) {
  if (status !== "CANDIDATE") return null;
  return button(fleet, "Promote", {
    title: `Promote version ${version}?`,
    text: `It takes all the traffic of ${fleet.name}.`,
    act: () => post(fleet, "promote", { version }),
  });
}

export function discardButton(fleet, { number: version }) {
  const live = fleet.versions.find((each) => each.number === fleet.live_version);
  return button(fleet, "Roll back", {
    title: `Roll back version ${version}?`,
    text: `It is discarded${fleet.live_version ? `, and version ${fleet.live_version} stays` : ""}.`,
    danger: true,
    warn: () => resizeWarning(fleet, live),
    async act() {
      const { changed } = await post(fleet, "rollback", { version });
      if (!changed) throw new Error(`Version ${version} is no longer pending. Choose an earlier one under Versions.`);
    },
  });
}

export function restoreButton(fleet, earlier) {
  const { number: version, status } = earlier;
  if (status !== "RETIRED" || fleet.removing) return null;
  const warning = resizeWarning(fleet, earlier);
  const question = {
    title: `Roll back to version ${version}?`,
    text: "Its spec is applied again, as a new version.",
    verb: "Roll back",
    fields: [warning && checkbox("keep", `Keep the present size (${sizeText(fleet, governingVersion(fleet))})`, true)],
    warn: ({ keep }) => !keep && warning,
    async act({ keep }) {
      const { changed } = await post(fleet, "rollback", { to_version: version, keep_size: Boolean(keep) });
      const rest = keep ? " apart from its size. To go back to that size, clear the box" : "";
      if (!changed) throw new Error(`Nothing changed, as version ${version} is the same as the present one${rest}.`);
    },
  };
  return button(fleet, "Roll back to this", question, `Roll back to version ${version}`);
}
