//! Runs without processes: steps the emulated agents of a request, and decides how their scripts go.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{
    assignment::EmulatedAssignment,
    error::ApiError,
    journal::{ScriptRecord, WorkerTally},
    settings::{ReportSettings, RunPlan, WorkerIndex},
    state::{EmulatedRequest, Emulator, ResourceName},
};

/// The line by which a start-up script says that it is tpuq's agent.
const AGENT_MARK: &str = "# tpuq-agent";

/// What the control interface has planned for one script.
#[derive(Clone, Copy, Debug)]
pub(super) struct PlannedScript {
    /// Unset until the next script starts.
    number: Option<u64>,
    plan: RunPlan,
}

impl EmulatedRequest {
    fn has_agent(&self) -> bool {
        let script = self.order.node["metadata"]["startup-script"].as_str().unwrap_or_default();
        script.lines().any(|line| line == AGENT_MARK)
    }

    /// `None` for a script that hangs.
    fn plan_for(&mut self, assignment: &EmulatedAssignment, settings: Option<ReportSettings>) -> Option<RunPlan> {
        if let Some(planned) = &mut self.planned
            && !assignment.is_setup()
        {
            planned.number.get_or_insert(assignment.number);
        }
        let planned = self.planned.filter(|it| it.number == Some(assignment.number)).map(|it| it.plan);
        if assignment.is_setup() {
            return Some(planned.unwrap_or(settings.unwrap_or_default().setup()));
        }
        let variable = |name| assignment.variables.get(name);
        let mut plan = planned.or(settings.map(ReportSettings::run));
        if let Some(seconds) = variable("EMULATED_SECONDS").and_then(|text| text.parse().ok()) {
            plan.get_or_insert_default().seconds = seconds;
        }
        if let Some(exit_code) = variable("EMULATED_EXIT_CODE").and_then(|text| text.parse().ok()) {
            plan.get_or_insert_default().exit_code = exit_code;
        }
        plan
    }
}

impl Emulator {
    /// Has each agent that is up do what is due, and what its node's metadata asks.
    pub(super) fn step_agents(&mut self, name: &ResourceName, now: Timestamp) {
        let settings = self.settings.reports;
        let Some(request) = self.requests.get_mut(name) else { return };
        let is_asked_for = settings.is_some() || request.planned.is_some();
        let is_emulated =
            request.hosts_mut().any(|(_, host)| host.agent.is_up()) || (is_asked_for && request.has_agent());
        if !is_emulated {
            return;
        }
        for slice in 0..request.nodes.len() {
            let Some(request) = self.requests.get(name) else { return };
            let assignment = EmulatedAssignment::read(request.node_metadata(&request.nodes[slice]));
            for worker in 0..request.nodes[slice].hosts.len() as u64 {
                let index = WorkerIndex { slice, worker };
                self.step_agent(name, index, assignment.as_ref(), now);
                self.upload_for(name, index, now);
            }
        }
    }

    fn step_agent(
        &mut self,
        name: &ResourceName,
        index: WorkerIndex,
        assignment: Option<&EmulatedAssignment>,
        now: Timestamp,
    ) -> Option<()> {
        let host = self.requests.get_mut(name)?.host_mut(index).ok()?;
        host.current_boot(now)?;
        if !host.agent.is_up() {
            self.serial += 1;
            host.agent.power_on(self.serial, now);
        }
        host.agent.end_if_due(&mut self.journal, now);
        let assignment = assignment?;
        if !host.agent.follow(assignment, index.worker.try_into().ok()?, now) {
            return None;
        }
        let failure = self.fetch_code(assignment.storage.as_ref(), now);
        let (settings, request) = (self.settings.reports, self.requests.get_mut(name)?);
        if let Some(cause) = failure {
            request.host_mut(index).ok()?.agent.leave_unstarted(assignment, cause, now);
            return None;
        }
        let all_workers = request.order.slice.workers * request.order.node_ids.len() as u64;
        let record = ScriptRecord {
            request: name.clone(),
            create_time: request.created,
            task: assignment.task.clone(),
            number: assignment.number,
            assignment_id: assignment.id.clone(),
            script: assignment.script.clone(),
            variables: assignment.variables.clone(),
            start: now,
            end: None,
            result: None,
            result_time: None,
            exit_codes: BTreeSet::new(),
            // A worker on which it has succeeded before does not run such a script again.
            workers: WorkerTally { running: 0, awaited: if assignment.once { 0 } else { all_workers } },
        };
        let record = self.journal.start(&mut request.scripts, record);
        let plan = request.plan_for(assignment, settings);
        let agent = &mut request.host_mut(index).ok()?.agent;
        agent.start(assignment, record, settings.unwrap_or_default(), now);
        agent.plan(plan?, index, now);
        Some(())
    }

    /// Plans the script that is running on the request, or else the next to start there that is no set-up.
    pub fn plan_run(&mut self, name: &ResourceName, plan: RunPlan, now: Timestamp) -> Result<(), ApiError> {
        self.advance(now);
        let request = self.request_mut(name)?;
        if !request.has_agent() {
            return Err(ApiError::new(9, format!("The request's startup-script has no line '{AGENT_MARK}'")));
        }
        if let Some(index) = plan.failing_worker
            && (index.slice >= request.order.node_ids.len() || index.worker >= request.order.slice.workers)
        {
            return Err(ApiError::invalid("The request has no such worker"));
        }
        let number = request.hosts_mut().filter_map(|(_, host)| host.agent.running()).max();
        // A worker that has finished before the others cannot fail, and they would hang for nothing.
        let lowest = request.hosts_mut().map(|(_, host)| host.agent.highest_number).min();
        let has_finished = request.hosts_mut().any(|(index, host)| {
            let is_ahead = host.agent.running().is_none() && Some(host.agent.highest_number) > lowest;
            plan.failing_worker == Some(index) && (is_ahead || number.is_some_and(|it| host.agent.has_succeeded(it)))
        });
        let plan = if has_finished { RunPlan { failing_worker: None, ..plan } } else { plan };
        request.planned = Some(PlannedScript { number, plan });
        for (index, host) in request.hosts_mut().filter(|(_, host)| host.agent.running() == number) {
            host.agent.plan(plan, index, now);
        }
        self.step_nodes(name, now);
        Ok(())
    }
}

#[cfg(test)]
mod tests;
