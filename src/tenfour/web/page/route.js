// Everything that is on screen follows from the address: `#/view?name=value`.

export function current() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { ...Object.fromEntries(new URLSearchParams(query)), view: view || "needs" };
}

export function href({ view, ...rest }) {
  const query = String(new URLSearchParams(Object.entries(rest).filter(([, value]) => value)));
  return `#/${view}${query && "?"}${query}`;
}

export function go(route) {
  location.hash = href(route);
}

/** Without a step in the browser's history, as for each letter of a search. */
export function amend(changes) {
  location.replace(href({ ...current(), ...changes }));
}
