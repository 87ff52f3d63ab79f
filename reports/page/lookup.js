// Shows one job's pulses. Names reach the page only as text.
const { startMs, jobs } = JSON.parse(document.getElementById("jobs").textContent);
const [input, found, table] = ["job", "found", "pulses"].map((id) => document.getElementById(id));
const moment = (seconds) => new Date(startMs + 1000 * seconds).toISOString().slice(0, 19).replace("T", " ");

function show() {
  const wanted = input.value.trim().toLowerCase();
  const near = wanted ? jobs.filter(([id]) => id.toLowerCase().includes(wanted)) : [];
  const job = near.find(([id]) => id === input.value) ?? near.find(([id]) => id.toLowerCase() === wanted) ?? (near.length === 1 && near[0]);
  document.getElementById("names").replaceChildren(...near.slice(0, 20).map(([id]) => new Option(id)));
  table.hidden = !job;
  table.tBodies[0].replaceChildren();
  if (!job) {
    found.textContent = !wanted ? "" : near.length ? `${near.length} jobs have that in their id.` : "No job has that in its id.";
    return;
  }
  const [id, finish, deadline, places, pulses] = job;
  const due = deadline === null ? "It has no deadline." : `It is due at ${moment(deadline)}.`;
  found.textContent = `Job ${id} ${finish === null ? "does not finish" : `finishes at ${moment(finish)}`}. ${due}`;
  for (const [place, start, end, clock, watts, peak, variant] of pulses) {
    const row = table.tBodies[0].insertRow();
    const cells = [places[place], moment(start), moment(end), variant ? `${clock} (${variant})` : clock, watts, peak];
    for (const text of cells) row.insertCell().textContent = text;
  }
}

input.addEventListener("input", show);
for (const link of document.querySelectorAll("a.job")) {
  link.addEventListener("click", () => {
    input.value = link.textContent;
    show();
  });
}
