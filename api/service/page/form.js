// The form: its fields come from the service's own description, and its requests from the fields and the files.
const HAVE_OWN_PLACE = ["action", "target", "topology", "collective"];
const SEVERAL = ["params", "faults", "algorithms"];
const MOST_USED = ["size", "count", "ranks", "dtype"];
const optionFields = () => [...$("options").querySelectorAll("input")];
const rivalFields = () => [...$("rivals").querySelectorAll("input")];

function tick(text, properties, help = "") {
  const label = make("label", { className: "tick" });
  label.append(make("input", { type: "checkbox", ...properties }), text, make("small", { textContent: help }));
  return label;
}

function optionLabels(name, { type, description, default: usual }, value) {
  const help = forThePage(description.replace(/`(\w+)`/g, "“$1”").replace(/^false: /, "when off: "));
  if (type?.includes("boolean")) {
    const [own, both] = help.split("; “both” ");
    const checked = typeof value === "boolean" ? value : usual === true;
    return [
      tick(labelOf(name), { name, defaultChecked: usual === true, checked }, own),
      ...(both ? [tick(`${labelOf(name)}: both ways`, { name, value: "both", checked: value === "both" })] : []),
    ];
  }
  const label = make("label", { textContent: labelOf(name) });
  const several = SEVERAL.includes(name) ? "; put a semicolon between several" : "";
  label.append(make("input", { name, value: value ?? "" }), make("small", { textContent: help + several }));
  return [label];
}

/** The options that differ from their defaults. */
function chosenOptions() {
  const chosen = {};
  for (const { name, type, value, checked, defaultChecked } of optionFields()) {
    if (type !== "checkbox" && value.trim()) chosen[name] = value.trim();
    if (type === "checkbox" && checked !== defaultChecked) chosen[name] = value === "both" ? value : checked;
  }
  return chosen;
}

/** The form as plain data. Its files are only named. */
function formState() {
  const [action, target, topology] = ["action", "target", "topology"].map((id) => $(id).value.trim());
  const rivals = rivalFields().filter((field) => field.checked).map((field) => field.value);
  const files = inputs.map(({ role, name, collective }) => ({ role, name, collective }));
  return { action, target, topology, rivals, files, options: chosenOptions() };
}

function showForm({ action, target, topology, rivals, options }) {
  const family = (name) => name.split("/")[0];
  if (action === "synth") target = family(target);
  for (const option of $("target").options) option.disabled = option.hidden = action === "synth" && option.value.includes("/");
  [$("action").value, $("target").value, $("topology").value] = [action, target, topology];
  $("topology").placeholder = action === "sweep" ? "such as a2:16; a3:16" : "such as a3:16";
  const { properties } = service.schemas[labelOf(action)];
  const inOrder = new Set([...MOST_USED, ...Object.keys(properties)]);
  const names = [...inOrder].filter((name) => name in properties && !HAVE_OWN_PLACE.includes(name));
  $("options").replaceChildren(...names.flatMap((name) => optionLabels(name, properties[name], options[name])));
  $("target").disabled = action === "diagnose" || inputsOf("target").length > 0;
  $("topology").disabled = action === "diagnose" || inputsOf("topology").length > 0;
  for (const field of optionFields()) field.disabled = field.name === "counts" && inputsOf("counts").length > 0;

  // Only the service can tell a file's collective, so a file may be compared with any built-in target.
  const others = service.targets.filter((name) => $("target").disabled || (family(name) === family(target) && name !== target));
  const boxes = others.map((name) => tick(name, { value: name, checked: rivals.includes(name) }));
  $("rivals").replaceChildren(make("legend", { textContent: "Compare with" }), ...boxes);
  $("rivals").hidden = action !== "sweep" || !others.length;
  showChosenOptions();
}

function inWords(options) {
  const words = { true: "on", false: "off" };
  return Object.entries(options).map(([name, value]) => `${labelOf(name)} ${words[value] ?? value}`).join(", ");
}

/** So that no option acts unseen while Options is closed. */
function showChosenOptions() {
  const chosen = inWords(chosenOptions());
  $("chosen").textContent = chosen && `: ${chosen}`;
}

/** The `collective` of a request for these targets, which one request gives to them all. */
function claimOf(targets) {
  const unnamed = targets.find(({ collective }) => collective === "");
  if (unnamed) {
    [...$("files").querySelectorAll("input")].find((field) => !field.value.trim()).focus();
    throw new Error(
      `${unnamed.name} is an HCCL log, which does not say what it computes. Give its collective and press Start. ` +
      `With “${NO_COLLECTIVE}”, its results are not checked.`
    );
  }
  const [collective, ...others] = new Set(targets.map((target) => target.collective));
  if (others.length) throw new Error("A sweep compares HCCL logs only with logs of the same collective.");
  return collective && collective !== NO_COLLECTIVE ? { collective } : {};
}

/** What all requests of the form have in common, and that in words. */
async function settings({ action, topology, options }) {
  const several = (text) => text.split(";").map((part) => part.trim()).filter(Boolean);
  const body = { action, ...options, topology: topology || null }, names = { topology };
  for (const name of SEVERAL) if (name in body) body[name] = several(body[name]);
  if (action === "sweep" && topology.includes(";")) body.topology = several(topology);
  for (const input of inputs.filter(({ role }) => role !== "target" && role in service.schemas[labelOf(action)].properties)) {
    [body[input.role], names[input.role]] = [await sendable(input), input.name];
  }
  const chosen = inWords(names.counts ? { ...options, counts: names.counts } : options);
  return [body, (names.topology && ` on ${names.topology}`) + (chosen && ` (${chosen})`)];
}

/** A `title` and a `body` for each job that this state of the form asks for. */
async function requests(form) {
  const { action, target, rivals } = form, files = inputsOf("target");
  if (action === "diagnose") {
    const [dumps] = inputsOf("dump");
    if (!dumps) throw new Error("Drop the flight-recorder dumps of all ranks on this page.");
    return [{ title: `diagnose ${dumps.name}`, body: { action, target: await sendable(dumps) } }];
  }
  if (action === "synth" && files.length) throw new Error("A schedule is made for a collective, not a file. Remove the file.");
  const [shared, words] = await settings(form);
  const job = (name, target, own = []) => ({ title: `${action} ${name}${words}`, body: { ...shared, target, ...claimOf(own) } });
  if (action === "sweep") {
    const names = files.length ? rivals : [target, ...rivals];
    const title = [...files.map(({ name }) => name), ...names].join(", ");
    return [job(title, [...(await Promise.all(files.map(sendable))), ...names], files)];
  }
  if (!files.length) return [job(target, target)];
  return Promise.all(files.map(async (file) => job(file.name, await sendable(file), [file])));
}
