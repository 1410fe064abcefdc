// Which job ran on which worker, and when.

import { jobAddress } from "../addresses.js";
import { h } from "../dom.js";
import { duration, now, words } from "../format.js";
import { linkProps, toneOf } from "./basics.js";
import { timeAxis } from "./chart.js";

const MOST_WORKERS = 40;

/** Draw a bar for each attempt, on its worker's row. `cut` says that there are older jobs than these. */
export function timeline(jobs, cut) {
  const moment = now();
  const bars = jobs.flatMap((job) =>
    job.history.flatMap((attempt) =>
      attempt.replica_ids.map((worker) => ({ job, attempt, worker, to: attempt.ended_at ?? moment })),
    ),
  );
  if (!bars.length) return h("p.muted", "No job has run here yet.");
  // A long job must not stretch the window back over a time whose other jobs are missing.
  const ended = bars.filter(({ attempt }) => attempt.ended_at);
  const start = Math.min(...(cut && ended.length ? ended : bars).map(({ attempt }) => attempt.started_at));
  const end = Math.max(start + 0.001, ...bars.map(({ to }) => to));
  const percent = (seconds) => `${(100 * seconds) / (end - start)}%`;

  function bar({ job, attempt, to }) {
    const status = attempt.number < job.attempts || job.status === "RECOVERING" ? "FAILED" : job.status;
    const from = Math.max(start, attempt.started_at);
    const label = `Job ${job.id} ${job.name ?? ""}: ${words(status)}, ${duration(to - attempt.started_at)}`;
    const props = { ...linkProps(jobAddress(job.conn_id, job.id)), key: `${job.id}.${attempt.number}`, tabindex: -1 };
    const style = { left: percent(from - start), width: percent(to - from) };
    const roomy = (to - from) / (end - start) > 0.05;
    return h(
      "a.bar",
      { ...props, class: toneOf(status), style, title: label, "aria-label": label },
      roomy && (job.name ?? job.id),
    );
  }

  const workers = [...new Set(bars.map(({ worker }) => worker))].sort((a, b) => a - b);
  const rows = workers.slice(-MOST_WORKERS).map((worker) => {
    const lanes = sideBySide(bars.filter((each) => each.worker === worker));
    return h(
      ".row",
      { key: worker },
      h("span.muted", `Worker ${worker}`),
      h(
        "div",
        lanes.map((lane) => h(".lane", lane.map(bar))),
      ),
    );
  });
  const rest =
    workers.length > MOST_WORKERS && h("p.muted", `The newest ${MOST_WORKERS} of ${workers.length} workers.`);
  const props = {
    tabindex: 0,
    role: "group",
    "aria-label": "Timeline. The arrow keys step through the jobs.",
    onkeydown,
  };
  return h(".timeline", props, rows, timeAxis(start, end), rest);
}

/** Give jobs that ran on one worker at the same time a lane each. */
function sideBySide(bars) {
  const lanes = [];
  for (const bar of bars.sort((a, b) => a.attempt.started_at - b.attempt.started_at)) {
    const free = lanes.find((lane) => lane.at(-1).to <= bar.attempt.started_at);
    if (free) free.push(bar);
    else lanes.push([bar]);
  }
  return lanes;
}

function onkeydown(event) {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!step) return;
  const bars = [...event.currentTarget.querySelectorAll("a")];
  bars[bars.indexOf(event.target) + step]?.focus();
}
