// Shows the list of agents in the jobs dialog.

import { byId, createElement, createSpan, renderList, setText } from "../base/dom.js";
import { asSentence, showState, timeText } from "./format.js";

export function showAgents(agents, zone, now) {
  byId("agents-none").hidden = agents.length > 0;
  const rows = renderList(byId("agents-list"), agents, row, (agent) => agent.name);
  for (const [place, agent] of agents.entries()) {
    const [, state, room, tasks, problem] = rows[place].children;
    showState(state, agent.online ? "online" : "offline");
    setText(room, agent.online ? roomText(agent) : `since ${timeText(agent.heard, zone, now)}`);
    setText(tasks, Object.entries(agent.tasks).map(taskText).join(", "));
    setText(problem, asSentence(agent.problem ?? ""));
  }
}

export function clearAgents() {
  byId("agents-none").hidden = true;
  renderList(byId("agents-list"), []);
}

function row({ name }) {
  const parts = ["state", "room", "tasks", "problem"].map((className) => createSpan(className));
  return createElement("li", {}, createElement("b", {}, name), ...parts);
}

function roomText({ free_resources: free, resources, jobs, within_schedule: within }) {
  const running = jobs.length ? `, runs ${jobs.length} ${jobs.length > 1 ? "jobs" : "job"}` : "";
  return `${free} of ${resources} resources free${running}${within ? "" : ", outside its schedule"}`;
}

const taskText = ([name, task]) => (task.within_schedule ? name : `${name} (outside its schedule)`);
