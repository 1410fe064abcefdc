// The addresses of the page and of Airflow, which may live under a path.

export const BASE = new URL("../..", import.meta.url).pathname.replace(/\/$/, "");
export const AIRFLOW = BASE.replace(/\/warmfleet$/, "");
export const FRAME = `${AIRFLOW}/plugin/warmfleet`;
export const DEFAULT_CONNECTION = "warmfleet_default";

export function withQuery(path, values = {}) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(values)) {
    for (const each of [value].flat()) {
      const implied = each == null || each === "" || (name === "conn" && each === DEFAULT_CONNECTION);
      if (!implied) query.append(name, each);
    }
  }
  return String(query) ? `${path}?${query}` : path;
}

export const pageAddress = (path, query) => withQuery(BASE + path, query);
export const fleetAddress = (conn, id, query) => pageAddress(`/fleets/${encodeURIComponent(id)}`, { conn, ...query });
export const jobAddress = (conn, id, query) => pageAddress(`/jobs/${id}`, { conn, ...query });

export function runAddress(owner) {
  return `${AIRFLOW}/dags/${encodeURIComponent(owner.dag_id)}/runs/${encodeURIComponent(owner.run_id)}`;
}

export function taskAddress(owner, work) {
  const mapped = work.map_index >= 0 ? `/mapped/${work.map_index}` : "";
  return `${runAddress(owner)}/tasks/${encodeURIComponent(work.task_id)}${mapped}`;
}

export const currentQuery = () => Object.fromEntries(new URLSearchParams(location.search));

/** The present address with some of its query changed. */
export const amended = (changes) => withQuery(location.pathname, { ...currentQuery(), ...changes });
