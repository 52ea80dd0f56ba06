// Calls to the service, and what all of the page shares.
// Whatever comes from a file or from the service is shown through textContent, or inside a sandboxed frame.
const $ = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const LABELS = { soc: "SoC", timeout_s: "Timeout (s)", max_time_s: "Max time (s)" };
const labelOf = (name) => LABELS[name] ?? name[0].toUpperCase() + name.slice(1).replace(/[-_]/g, " ");

/** The service's schemas, limits and built-in names, once they are loaded. */
let service = null;

class Unreachable extends Error {}

/** The service words its messages for the command line and for JSON. Here an option has a label. */
function forThePage(message) {
  return message
    .replace(/^([a-z]+_[a-z_]+)(?=:)/, labelOf)
    .replace(/"data": false/g, "--no-data")
    .replace(/(^|[\s(])--no-([a-z]+)/g, (_, space, name) => `${space}the option “${labelOf(name)}” off`)
    .replace(/(^|[\s(])--(param|fault|algorithm)\b/g, "$1--$2s")
    .replace(/(^|[\s(])--([a-z][a-z-]*)/g, (_, space, name) => `${space}“${labelOf(name)}”`)
    .replace(/`([a-z_]+)`/g, (_, name) => `“${labelOf(name)}”`)
    .replace(/, and the service opens no path.*/, "; to use a file, drop it on this page")
    .replace(/send what `rankloom export` makes of the executor/, "make a file of it with “rankloom export”, and drop that");
}

async function call(path, init = {}) {
  const token = $("token").value.trim();
  if (/[^!-~]/.test(token)) throw new Error("The token is wrong.");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { ...init, headers }).catch(() => null);
  if (!response || response.status > 501) throw new Unreachable("The service cannot be reached.");
  if (response.status === 401) {
    if ($("locked").hidden) {
      $("locked").hidden = false;
      $("token").focus();
    }
    throw new Error(token ? "The token is wrong." : "This service needs its token.");
  }
  if (!response.ok) {
    const { error } = await response.json().catch(() => ({}));
    throw new Error(forThePage(error ?? `The service answered with status ${response.status}.`));
  }
  return response;
}

async function callForJson(path, init) {
  return (await call(path, init)).json().catch(() => Promise.reject(new Unreachable("The answer was cut short.")));
}

function notify(text, mood = "bad") {
  Object.assign($("notice"), { textContent: text, className: mood, hidden: !text });
  if (text) $("notice").scrollIntoView({ block: "nearest" });
}

const reporting = (work) => async (event) => {
  try {
    await work(event);
  } catch (error) {
    notify(error.message);
  }
};

function save(blob, name) {
  const href = URL.createObjectURL(blob);
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
