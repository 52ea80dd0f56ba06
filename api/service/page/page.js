// Ties the parts together. The address holds the form and the jobs' ids, so it can be reloaded, gone back to and sent.
// Of the service's actions, those whose result the page can show.
const ACTIONS = ["check", "run", "sweep", "stress", "synth", "diagnose"];
const FRESH_FORM = { action: "check", target: "all_reduce", topology: "", rivals: [], files: [], options: {} };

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

/** A job that still runs stays on the page whatever the address, so that it can be cancelled. */
function openAddress() {
  const { form, jobs } = fromAddress();
  notify("");
  const stillHere = ({ role, name }) => inputs.find((input) => input.role === role && input.name === name);
  inputs = form.files.map(({ role, name, collective }) => ({ ...stillHere({ role, name }), role, name, collective }));
  showInputs(inputsChanged);
  showForm(form);
  dropVerdicts((card) => jobs.some(({ id }) => id === card.id));
  const opened = jobs.map((job) => new JobCard(job));
  cards.push(...opened);
  for (const card of opened) card.follow();
}

function keepInAddress(form) {
  const jobs = cards.filter((card) => card.id).map(({ title, id, earlier }) => ({ title, id, earlier }));
  if (jobs.length) history.pushState(null, "", `#${encodeURIComponent(JSON.stringify({ form, jobs }))}`);
}

/** A verdict is for the form as it was. A job that still runs stays, as an earlier one, unless it is `replaced`. */
function dropVerdicts(replaced = () => false) {
  for (const card of cards) {
    card.earlier = true;
    if (!card.waiting || replaced(card)) card.remove();
  }
  cards = cards.filter((card) => card.element.isConnected);
  showTally();
}

async function start() {
  await load();
  notify("");
  dropVerdicts();
  const form = formState(), wanted = await requests(form);
  const earlier = JSON.stringify(form) !== JSON.stringify(formState());
  const own = wanted.map(({ title }) => new JobCard({ title, earlier }));
  cards.push(...own);
  showTally();
  const showOwn = () => [own.at(-1), own[0]].forEach((card) => card.element.scrollIntoView({ block: "nearest" }));
  showOwn();
  await Promise.all(own.map((card, place) => card.submit(wanted[place].body)));
  if (own.some((card) => card.id)) keepInAddress(form);
  for (const card of own) card.follow();
  showOwn();
}

function inputsChanged(changes = {}) {
  notify("");
  dropVerdicts();
  showInputs(inputsChanged);
  showForm({ ...formState(), ...changes });
}

async function take(chosen) {
  if (!chosen.length) return;
  await load();
  notify("");
  dropVerdicts(); // or a file that is refused would seem to have the last one's verdict
  const roles = await addFiles(chosen), { action, options } = formState();
  if (roles.has("dump")) {
    inputsChanged({ action: "diagnose" });
  } else if (roles.has("target")) {
    delete options.test; // it named a test of the file before
    inputsChanged({ action: action === "sweep" ? action : "check", options });
  } else {
    inputsChanged();
  }
  if (roles.has("dump") || inputsOf("target").length) await start();
}

$("start").onclick = ({ detail }) => detail < 2; // a double click starts one job
$("form").onsubmit = reporting((event) => { event.preventDefault(); return start(); });
$("form").oninput = ({ target }) => {
  if (!service || target.type === "file") return;
  dropVerdicts();
  if (target === $("action") || target === $("target")) showForm(formState());
  showChosenOptions();
};
$("token").value = sessionStorage.getItem("token") ?? "";
$("locked").onsubmit = reporting(async (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value);
  await call("health");
  $("locked").hidden = true;
  await (service ? openAddress() : load());
});
for (const [button, field] of [["browse", "file"], ["browse-folder", "folder"]].map((ids) => ids.map($))) {
  button.onclick = () => { field.value = ""; field.click(); };
  // Of a folder, its own files count, and not those that are hidden or further down.
  field.onchange = reporting(() => take([...field.files].filter((file) => !/\/(\.|.*\/)/.test(file.webkitRelativePath))));
}
document.ondragover = (event) => { event.preventDefault(); document.body.classList.add("dragging"); };
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = reporting(async (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  return take(await filesOfDrop(event.dataTransfer));
});
// A report passes on the files that are dropped on it.
onmessage = reporting(({ source, data }) => {
  const fromReport = [...document.querySelectorAll("iframe")].some((frame) => frame.contentWindow === source);
  if (fromReport && Array.isArray(data.dropped)) return take(data.dropped.filter((file) => file instanceof File));
});
onpopstate = () => service && openAddress();
reporting(load)();
