//! The cached children of each set, so that a reconcile need not search all objects.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use kube::{ResourceExt, runtime::reflector::ObjectRef};
use parking_lot::Mutex;

use super::child::{Child, set_name};
use crate::{
    api::{key::ObjectKey, resource::QueuedResource, set::QueuedResourceSet},
    kube::cache::Observer,
};

type SetRef = ObjectRef<QueuedResourceSet>;

/// The set that a change to this object is news for. Unlike `owns`, it also finds the set of an ownerless child.
pub fn parent_of(object: &QueuedResource) -> Option<SetRef> {
    Some(SetRef::new(set_name(object)?).within(&object.namespace()?))
}

#[derive(Default)]
pub struct ChildIndex(Mutex<Families>);

#[derive(Default)]
struct Families {
    children: HashMap<Arc<SetRef>, BTreeMap<ObjectKey, Arc<Child>>>,
    parents: HashMap<ObjectKey, Arc<SetRef>>,
}

impl ChildIndex {
    pub fn children(&self, set: &QueuedResourceSet) -> Vec<Arc<Child>> {
        let families = self.0.lock();
        families.children.get(&SetRef::from_obj(set)).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }
}

impl Observer<QueuedResource> for ChildIndex {
    /// Under one lock, so that a reconcile never finds a child missing that has only changed.
    fn on_apply(&self, object: &QueuedResource) {
        let key = ObjectKey::of(object);
        let mut families = self.0.lock();
        families.remove(&key);
        if let Some((child, parent)) = Child::of(object).zip(parent_of(object)) {
            let siblings = families.children.entry(Arc::new(parent));
            let parent = siblings.key().clone();
            siblings.or_default().insert(key.clone(), Arc::new(child));
            families.parents.insert(key, parent);
        }
    }

    fn on_delete(&self, key: &ObjectKey) {
        self.0.lock().remove(key);
    }
}

impl Families {
    fn remove(&mut self, key: &ObjectKey) {
        let Some(parent) = self.parents.remove(key) else { return };
        let Some(siblings) = self.children.get_mut(&parent) else { return };
        siblings.remove(key);
        if siblings.is_empty() {
            self.children.remove(&parent);
        }
    }
}
