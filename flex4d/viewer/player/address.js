// The page's address as a shot: ?time=1.5&eye=0,-3,1&target=0,0,1&fov=40&background=ffffff&controls=0.

const DECIMALS = 6;
const WRITE_INTERVAL_MS = 300; // Safari refuses a page that rewrites its address more often

function numbers(text, count) {
  const values = text?.split(",").map(parseFloat);
  return values?.length === count && values.every(Number.isFinite) ? values : undefined;
}

function between(text, least, most) {
  const value = numbers(text, 1)?.[0];
  return value > least && value < most ? value : undefined;
}

function flag(text) {
  return { 0: false, 1: true }[numbers(text, 1)];
}

/** What the address asks for. Whatever it leaves out, or gives wrongly, is undefined. */
export function readAddress() {
  const query = new URLSearchParams(location.search);
  const background = query.get("background");
  return {
    time: numbers(query.get("time"), 1)?.[0],
    speed: between(query.get("speed"), 0, Infinity),
    eye: numbers(query.get("eye"), 3),
    target: numbers(query.get("target"), 3),
    fov: between(query.get("fov"), 0, 180),
    follow: flag(query.get("follow")),
    background: /^[0-9a-f]{6}$/i.test(background) ? `#${background}` : undefined,
    controls: flag(query.get("controls")),
  };
}

function format(value) {
  if (typeof value === "string") return value.replace("#", "");
  return [value]
    .flat()
    .map((number) => Number(Number(number).toFixed(DECIMALS)))
    .join();
}

/** This page's address with the shot's values. Those that are undefined are taken out, and other parameters stay. */
export function addressOf(shot) {
  const url = new URL(location.href);
  for (const [name, value] of Object.entries(shot)) {
    if (value === undefined) url.searchParams.delete(name);
    else url.searchParams.set(name, format(value));
  }
  url.search = url.search.replaceAll("%2C", ",");
  return url.href;
}

/** A function to call at each change, which soon puts `link()` in the address bar without adding to the history. */
export function addressWriter(link) {
  let timer = null;
  function write() {
    timer = null;
    history.replaceState(null, "", link());
  }
  return () => (timer ??= setTimeout(write, WRITE_INTERVAL_MS));
}
