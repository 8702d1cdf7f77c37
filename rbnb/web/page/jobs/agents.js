// The list of agents.

import { byId, list, make, write } from "../dom.js";
import { sentence, showState, timeText } from "./words.js";

export function showAgents(agents, zone, now) {
  byId("agents-none").hidden = agents.length > 0;
  const rows = list(byId("agents-list"), agents, row, (agent) => agent.name);
  for (const [place, agent] of agents.entries()) {
    const [, state, room, tasks, problem] = rows[place].children;
    showState(state, agent.online ? "online" : "offline");
    write(room, agent.online ? roomText(agent) : `since ${timeText(agent.heard, zone, now)}`);
    write(tasks, Object.entries(agent.tasks).map(taskText).join(", "));
    write(problem, sentence(agent.problem ?? ""));
  }
}

export function clearAgents() {
  byId("agents-none").hidden = true;
  list(byId("agents-list"), []);
}

function row({ name }) {
  const part = (className) => make("span", { className });
  return make("li", {}, make("b", {}, name), ...["state", "room", "tasks", "problem"].map(part));
}

function roomText({ free_resources: free, resources, jobs, within_schedule: within }) {
  const running = jobs.length ? `, runs ${jobs.length} ${jobs.length > 1 ? "jobs" : "job"}` : "";
  return `${free} of ${resources} resources free${running}${within ? "" : ", outside its schedule"}`;
}

const taskText = ([name, task]) => (task.within_schedule ? name : `${name} (outside its schedule)`);
