//! Races with a set's cache that are too rare for a few thousand seeds to meet.

use std::{
    pin::pin,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use serde_json::{from_value, json};

use super::{
    environment::Environment,
    operator::Process,
    set_oracle::slots,
    world::{SETTLE, World},
};
use crate::{
    api::{is_deleting, resource::QueuedResource, set::QueuedResourceSet},
    emulator::state::ResourceName,
    inventory::poller,
    kube::runner::ReconcileSlot,
    pool::{self, PoolMemory},
    resource::{self, memory::ResourceMemory},
    set::child::Child,
};

/// One set, whose cache shows only what the test puts there.
struct Scene {
    world: Rc<World>,
    process: Rc<Process>,
    memory: PoolMemory,
}

impl Scene {
    fn new() -> Self {
        let world = Rc::new(World::new(0, false));
        let node = json!({"acceleratorType": "v6e-4", "runtimeVersion": "r"});
        let spec = json!({"template": {"spec": {"zone": "a", "spot": {}, "tpu": {"nodeSpec": [{"node": node}]}}}});
        world.create("n", QueuedResourceSet::new("s", from_value(spec).unwrap()));
        Self::in_world(world)
    }

    fn in_world(world: Rc<World>) -> Self {
        let process = Process::start(&world, "p");
        process.tick(drop);
        world.clock.set(world.clock.get() + SETTLE);
        let mut scene = Self { world, process, memory: PoolMemory::default() };
        scene.reconcile();
        scene.list_zones();
        scene.reconcile();
        scene
    }

    fn list_zones(&self) {
        self.world.clock.set(self.world.clock.get() + SETTLE);
        let environment = Environment::new(&self.process, None);
        while let reads = self.process.with_admission(|admission| admission.inventory.take_due(self.world.now()))
            && !reads.is_empty()
        {
            for read in reads {
                finish(&self.world, poller::run(&environment, &read));
            }
        }
    }

    fn reconcile(&mut self) -> Arc<QueuedResourceSet> {
        let (environment, mut set) = (Environment::new(&self.process, None), self.world.stored("n/s").unwrap());
        finish(&self.world, pool::shell::reconcile(&environment, &mut set, &mut self.memory)).unwrap();
        set
    }

    fn child(&self) -> Arc<QueuedResource> {
        self.world.stored("n/s-0-1").unwrap()
    }
}

fn finish<T>(world: &World, task: impl Future<Output = T>) -> T {
    let mut task = pin!(task);
    loop {
        if let Poll::Ready(result) = task.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return result;
        }
        world.clock.set(world.clock.get() + 10);
    }
}

#[test]
fn a_child_that_was_made_again_is_not_taken_for_the_one_that_was_deleted() {
    let mut scene = Scene::new();
    let deleted = Child { deleting: true, ..Child::of(&scene.child()).unwrap() };
    scene.world.delete(&*scene.child());
    scene.world.clock.set(scene.world.clock.get() + 5000);
    scene.reconcile();
    assert_ne!(Child::of(&scene.child()).unwrap().key, deleted.key);

    scene.process.children.borrow_mut().insert("n/s-0-1".into(), Arc::new(deleted));
    let set = scene.reconcile();
    assert_eq!(slots(&set)[0].serials().collect::<Vec<_>>(), [1]);
    assert!(!is_deleting(&*scene.child()));
}

#[test]
fn a_rebuild_does_not_end_before_the_cache_shows_the_children_that_it_has_made() {
    let scene = Scene::new();
    let (mut child, mut memory) = (scene.child(), ResourceMemory::default());
    let environment = Environment::new(&scene.process, child.metadata.uid.clone());
    finish(&scene.world, resource::shell::reconcile(&environment, &mut child, &mut memory, ReconcileSlot::default()))
        .unwrap();
    let request: ResourceName = scene.world.cloud.borrow().requests.keys().next().unwrap().clone();

    let spec = scene.world.stored::<QueuedResourceSet>("n/s").unwrap().spec.clone();
    scene.world.lose_cluster();
    scene.world.create("n", QueuedResourceSet::new("s", spec));
    let mut scene = Scene::in_world(scene.world);
    assert!(scene.child().takes_over().is_some());
    scene.world.cloud.borrow_mut().remove(&request, scene.world.now());
    scene.list_zones();
    let set = scene.reconcile();
    assert!(set.status.as_ref().unwrap().rebuild.is_some());
}
