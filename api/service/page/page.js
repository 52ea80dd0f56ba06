// Ties the parts together. The address holds the form and the jobs' ids, so it can be reloaded, gone back to and sent.
// Of the service's actions, those whose result the page can show.
const ACTIONS = ["check", "run", "sweep", "stress", "synth", "diagnose"];
const FRESH_FORM = { action: "check", target: "all_reduce", topology: "", rivals: [], options: {} };
let cards = [];

async function load() {
  if (service) return;
  const paths = ["openapi.json", "targets", "health"];
  const [description, names, health] = await Promise.all(paths.map((path) => callForJson(path)));
  if (service) return;
  service = { schemas: description.components.schemas, limits: health.limits, targets: names.targets };
  const fill = (id, values) => $(id).replaceChildren(...values.map((value) => new Option(value)));
  fill("action", ACTIONS);
  fill("target", names.targets);
  fill("topologies", names.topologies.map((name) => `${name}:16`));
  fill("collectives", [...names.targets.filter((name) => !name.includes("/")), NO_COLLECTIVE]);
  openAddress();
}

function fromAddress() {
  try {
    const { form, jobs } = JSON.parse(decodeURIComponent(location.hash.slice(1)));
    const known = ACTIONS.includes(form.action);
    return { form: known ? { ...FRESH_FORM, ...form } : FRESH_FORM, jobs: jobs.filter(({ id }) => /^\w+$/.test(id)) };
  } catch {
    return { form: FRESH_FORM, jobs: [] };
  }
}

function openAddress() {
  const { form, jobs } = fromAddress();
  notify("");
  files = [];
  showFiles();
  showForm(form);
  for (const card of cards) card.remove();
  cards = jobs.map(({ title, id }) => new JobCard(title, id));
  for (const card of cards) card.follow();
}

function keepInAddress(form) {
  const jobs = cards.filter((card) => card.id).map(({ title, id }) => ({ title, id }));
  if (jobs.length) history.pushState(null, "", `#${encodeURIComponent(JSON.stringify({ form, jobs }))}`);
}

/** A verdict is for the form as it was. A job that still runs stays, under its title, so that it can be cancelled. */
function dropVerdicts() {
  for (const card of cards) if (!card.waiting) card.remove();
  cards = cards.filter((card) => card.waiting);
}

async function start() {
  await load();
  notify("");
  dropVerdicts();
  const wanted = requests(), form = formState();
  for (const card of cards) {
    card.cancel().catch(() => {});
    card.remove();
  }
  const own = cards = wanted.map(({ title }) => new JobCard(title));
  $("outcome").scrollIntoView({ block: "nearest" });
  await Promise.all(own.map((card, place) => card.submit(wanted[place].body)));
  if (!own[0].element.isConnected) return;
  keepInAddress(form);
  for (const card of own) card.follow();
  $("outcome").scrollIntoView({ block: "nearest" });
}

function filesChanged(changes = {}) {
  dropVerdicts();
  showFiles(filesChanged);
  showForm({ ...formState(), ...changes });
}

async function take(dropped) {
  const chosen = [...dropped];
  if (!chosen.length) return;
  await load();
  notify("");
  const roles = await addFiles(chosen), { action, options } = formState();
  if (roles.has("dump")) {
    filesChanged({ action: "diagnose" });
  } else if (roles.has("target")) {
    delete options.test; // it named a test of the file before
    filesChanged({ action: action === "sweep" ? action : "check", options });
  } else {
    filesChanged();
  }
  if (roles.has("dump") || filesOf("target").length) await start();
}

$("form").onsubmit = reporting((event) => { event.preventDefault(); return start(); });
$("form").oninput = ({ target }) => {
  if (!service || target === $("file")) return;
  dropVerdicts();
  if (target === $("action") || target === $("target")) showForm(formState());
  showChosenOptions();
};
$("token").value = sessionStorage.getItem("token") ?? "";
$("locked").onsubmit = $("token").onchange = reporting(async (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value);
  await (service ? openAddress() : load());
});
$("browse").onclick = () => { $("file").value = ""; $("file").click(); };
$("file").onchange = reporting(() => take($("file").files));
document.ondragover = (event) => { event.preventDefault(); document.body.classList.add("dragging"); };
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = reporting((event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  return take(event.dataTransfer.files);
});
// A report passes on the files that are dropped on it.
onmessage = reporting(({ source, data }) => {
  const fromReport = [...document.querySelectorAll("iframe")].some((frame) => frame.contentWindow === source);
  if (fromReport && Array.isArray(data.dropped)) return take(data.dropped.filter((file) => file instanceof File));
});
onpopstate = () => service && openAddress();
reporting(load)();
