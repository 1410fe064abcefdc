// A line chart of samples. The pointer or the arrow keys choose the sample whose values the legend shows.

import { embed, h, render } from "../dom.js";
import { clock, number } from "../format.js";

const SIZE = 1000;
const SHORTEST_SPAN_SECONDS = 60;

/** The lowest round number that is at least `value`, and whose half is round too. */
function ceiling(value, whole) {
  if (whole && value <= 10) return Math.max(2, 2 * Math.ceil(value / 2));
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= value);
}

export function timeAxis(start, end) {
  return h(
    ".x-axis",
    [0, 1, 2].map((step) => h("span", clock(start + ((end - start) * step) / 2))),
  );
}

/**
 * Make a chart, and return the function that draws it.
 *
 * Each of `series` is {field, name, tone, dashed}. `whole` is for counts, which change in steps.
 */
export function chart(title, series, { format = number, whole = false } = {}) {
  const figure = document.createElement("figure");
  figure.className = "chart";
  let samples = [];
  let chosen = null;

  function draw() {
    const end = samples.at(-1)?.at ?? 0;
    const start = Math.min(samples[0]?.at ?? 0, end - SHORTEST_SPAN_SECONDS);
    const top = ceiling(Math.max(0, ...samples.flatMap((each) => series.map(({ field }) => each[field] ?? 0))), whole);
    const x = (at) => ((at - start) / (end - start)) * SIZE;
    const y = (value) => SIZE - (value / top) * SIZE;
    const shown = samples.find(({ at }) => at === chosen) ?? samples.at(-1);

    function choose(sample) {
      chosen = sample?.at;
      draw();
    }
    function onpointermove(event) {
      const box = event.currentTarget.getBoundingClientRect();
      const at = start + ((event.clientX - box.left) / box.width) * (end - start);
      choose(samples.reduce((best, each) => (Math.abs(each.at - at) < Math.abs(best.at - at) ? each : best)));
    }
    function onkeydown(event) {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (step) choose(samples[samples.indexOf(shown) + step] ?? shown);
    }

    const lines = series.map(({ field, tone, dashed }) => {
      const runs = stretches(samples, field).map((run) =>
        trace(
          run.map((each) => [x(each.at), y(each[field])]),
          whole,
        ),
      );
      return [
        !dashed && h("path.area", { class: tone, d: runs.map(({ area }) => area).join("") }),
        h("path.line", { class: `${tone} ${dashed ? "dashed" : ""}`, d: runs.map(({ line }) => line).join("") }),
      ];
    });
    const grid = [0, SIZE / 2, SIZE].map((level) => h("line.grid", { x1: 0, x2: SIZE, y1: level, y2: level }));
    const marker = chosen && shown && h("line.marker", { x1: x(shown.at), x2: x(shown.at), y1: 0, y2: SIZE });
    const leave = () => choose(null);
    const plot = {
      viewBox: `0 0 ${SIZE} ${SIZE}`,
      preserveAspectRatio: "none",
      tabindex: 0,
      role: "img",
      "aria-label": `${title}. The arrow keys step through the samples.`,
      ...{ onpointermove, onkeydown, onpointerleave: leave, onblur: leave },
    };
    const legend = series.map(({ field, name, tone }) => {
      return h("span.key", { class: tone }, name, " ", h("b", shown?.[field] == null ? "–" : format(shown[field])));
    });
    render(
      figure,
      h("figcaption", h("h3", title), h(".legend", chosen && h("span.muted", clock(chosen)), legend)),
      samples.length
        ? [
            h(
              ".y-axis",
              [top, top / 2, 0].map((value) => h("span", value ? format(value) : "0")),
            ),
            h("svg", plot, grid, lines, marker),
            timeAxis(start, end),
          ]
        : h("p.waiting", "The first sample comes within five seconds."),
    );
  }

  return (latest) => {
    samples = latest;
    draw();
    return embed(figure);
  };
}

/** Split the samples into runs that have a value, since latency has none while there are no requests. */
function stretches(samples, field) {
  const runs = [[]];
  for (const sample of samples) {
    if (sample[field] == null) runs.push([]);
    else runs.at(-1).push(sample);
  }
  return runs.filter((run) => run.length);
}

function trace(points, stepped) {
  const [[firstX, firstY]] = points;
  const line = `M${firstX} ${firstY}${points.map(([x, y]) => (stepped ? `H${x}V${y}` : `L${x} ${y}`)).join("")}`;
  return { line, area: `${line}V${SIZE}H${firstX}Z` };
}
