//! Following a recorded request.

use super::*;

#[test]
fn a_list_is_believed_only_going_forward_and_only_if_it_is_news() {
    let ready = || vec![node("id", "READY")];
    Case::tracking("ACCEPTED").listed(Some("ACTIVE"), ready()).gives(Reason::Ready, Next::Requeue);
    Case::tracking("ACCEPTED").listed(Some("ACTIVE"), vec![]).gives(Reason::WaitingForNodes, Next::Requeue);
    Case::tracking("ACCEPTED")
        .listed(Some("ACTIVE"), ready())
        .with(|it| it.memory.last_contact = Some(at(-1)))
        .keeps_its_phase_and_does(Next::Requeue);
    for now in [None, Some("PROVISIONING"), Some("NOVEL"), Some("SUSPENDED"), Some("ACTIVE/USER")] {
        Case::tracking("ACTIVE").listed(now, ready()).keeps_its_phase_and_does(Next::Get);
    }
    Case::tracking("ACTIVE")
        .listed(Some("ACTIVE"), vec![node("id", "REPAIRING")])
        .gives(Reason::NodeUnhealthy, Next::Requeue);
    let gap = || Case::tracking("ACTIVE").listed(Some("ACTIVE"), vec![]);
    gap().gives(Reason::Ready, Next::GetNodes(vec!["id".into()]));
    gap().with(|it| it.observations.nodes = Some(Ok(ready()))).gives(Reason::Ready, Next::Requeue);
    let strangers = RemoteNode { request: "other".into(), ..node("id", "READY") };
    gap().with(|it| it.observations.nodes = Some(Ok(vec![strangers]))).gives(Reason::NodeMissing, Next::Requeue);

    let unreadable = |now| Case::tracking("ACTIVE").listed(now, ready()).read(Err(error(ErrorKind::Unclear)));
    assert!(unreadable(Some("SUSPENDED")).gives(Reason::NotActive, Next::Requeue).nodes.is_empty());
    unreadable(Some("ACTIVE")).keeps_its_phase_and_does(Next::Requeue);
    assert_eq!(
        [2, 3].map(|count| unreadable(None).with(|it| it.memory.failed_reads = count).synced()),
        [None, Some(false)]
    );
    let failing =
        |count| Case::tracking("ACTIVE").with(|it| it.view.zone.failing = Some((error(ErrorKind::Unclear), count)));
    assert_eq!(
        [failing(2).synced(), failing(3).synced(), Case::tracking("ACTIVE").synced()],
        [None, Some(false), None]
    );
    assert_eq!(Case::tracking("ACTIVE").finds("ACTIVE").synced(), Some(true));
}

#[test]
fn a_reset_needs_a_new_value_a_running_tpu_and_a_fresh_proof() {
    let annotated =
        |last| Case::tracking(last).patch("metadata", &json!({"annotations": {crate::api::RESET_ANNOTATION: "1"}}));
    annotated("ACTIVE").keeps_its_phase_and_does(Next::Get);
    let seen = json!({"seenResets": annotated("ACTIVE").finds("ACTIVE").gives(Reason::Ready, Next::Mutate(Mutation::Reset)).seen_resets});
    annotated("ACTIVE").status(&seen).finds("ACTIVE").gives(Reason::Ready, Next::Requeue);
    let owed = || annotated("ACTIVE").status(&seen).finds("ACTIVE").with(|it| it.memory.reset_owed = true);
    owed().gives(Reason::Ready, Next::Mutate(Mutation::Reset));
    owed().with(|it| it.observations.tried = Some((Mutation::Reset, Ok(())))).gives(Reason::Ready, Next::Requeue);
    assert_eq!(
        annotated("ACCEPTED").finds("ACTIVE").gives(Reason::WaitingForNodes, Next::Requeue).seen_resets.len(),
        1
    );
}

#[test]
fn a_request_may_wait_for_a_year() {
    let year = -365 * 86_400;
    let case = Case::tracking("WAITING_FOR_RESOURCES").status(&json!({"createTime": at(year)}));
    let case = case.patch("metadata", &json!({"creationTimestamp": at(year)}));
    let case = case.read(Ok(Some(remote(&state("WAITING_FOR_RESOURCES"), year))));
    case.gives(Reason::Queued, Next::Requeue);
    assert_eq!(case.requeue(), Requeue { watch_zone: true, ..Requeue::default() });
}

#[test]
fn a_deadline_wakes_only_an_object_that_it_can_still_end_and_jitter_spreads_retries() {
    let until = |seconds| Case::tracking("ACTIVE").spec(&json!({"activeUntil": at(seconds)}));
    assert_eq!(until(9).deleted(0).finds("SUSPENDING").requeue().deadline, None);
    // Or it would be woken without pause for as long as Google cannot be read.
    assert_eq!(until(0).read(Err(error(ErrorKind::Unclear))).requeue().deadline, None);
    let retry = |name| {
        Case::tracking("ACTIVE")
            .patch("metadata", &json!({"name": name}))
            .read(Err(error(ErrorKind::Unclear)))
            .requeue()
            .retry_at
            .unwrap()
    };
    let retries = ["a", "b", "c", "d"].map(retry);
    assert!(retries.iter().all(|time| (375..=500).contains(&time.duration_since(at(0)).as_millis())));
    assert!(retries.iter().any(|time| *time != retries[0]));
}

#[test]
fn ready_needs_every_slice() {
    let pair = json!({"tpu": {"nodeSpec": [{"node": {}, "multisliceParams": {"nodeCount": 2}}]}});
    let case = |nodes| Case::tracking("ACCEPTED").spec(&pair).listed(Some("ACTIVE"), nodes);
    case(vec![node("id-0", "READY")]).gives(Reason::WaitingForNodes, Next::Requeue);
    case(vec![node("id-0", "READY"), node("id-1", "READY")]).gives(Reason::Ready, Next::Requeue);
}

#[test]
fn a_read_that_keeps_failing_is_reported_anew_only_for_another_reason() {
    let failing =
        |kind, text| Case::tracking("ACTIVE").with(|it| it.view.zone.failing = Some((CloudError::new(kind, text), 3)));
    let first = failing(ErrorKind::Unclear, "500").decide().status;
    let next = |kind| failing(kind, "other words").status(&json!(first)).decide().status;
    assert_eq!(next(ErrorKind::Unclear), first);
    assert_eq!(next(ErrorKind::Denied).conditions.get(SYNCED).unwrap().reason, Reason::PermissionDenied);
}

#[test]
fn the_nodes_of_an_earlier_namesake_do_not_make_it_ready() {
    let case = Case::asked()
        .spec(&json!({"queuedResourceId": null}))
        .with(|it| it.memory.create = Some(accepted(-1, OperationState::Succeeded)));
    let case = case.listed(Some("ACTIVE"), vec![node("id", "READY")]).read(Ok(Some(remote(&state("ACTIVE"), -1))));
    assert!(case.gives(Reason::WaitingForNodes, Next::Requeue).nodes.is_empty());
}
