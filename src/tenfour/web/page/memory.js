// What the browser keeps between visits. In a frame it keeps nothing, so that a site which frames the
// page without knowing its token gets a locked one.

export const isFramed = window.top !== window;
const fleeting = new Map();

export const recall = (name) => (isFramed ? fleeting.get(name) : localStorage.getItem(`tenfour.${name}`));

export function keep(name, value) {
  if (isFramed) fleeting.set(name, value);
  else localStorage.setItem(`tenfour.${name}`, value);
}
