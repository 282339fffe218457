//! Which object holds which cloud ID. Rebuilt from status at start-up.

use std::collections::HashMap;

use crate::api::{key::ObjectKey, status::Intent};

#[derive(Default)]
pub struct Claims {
    /// More than one only if they were stored that way, as by a restore.
    holders: HashMap<Intent, Vec<ObjectKey>>,
    held: HashMap<ObjectKey, Intent>,
}

impl Claims {
    pub fn other_holder(&self, intent: &Intent, asker: &ObjectKey) -> Option<&ObjectKey> {
        self.holders.get(intent)?.iter().find(|holder| *holder != asker)
    }

    pub fn is_held(&self, intent: &Intent) -> bool {
        self.holders.contains_key(intent)
    }

    /// Takes the cloud ID for this object, unless another holds it.
    pub fn try_take(&mut self, key: &ObjectKey, intent: &Intent) -> bool {
        let free = self.other_holder(intent, key).is_none();
        if free {
            self.set(key, Some(intent));
        }
        free
    }

    /// Records what an object's stored status says.
    pub fn set(&mut self, key: &ObjectKey, intent: Option<&Intent>) {
        if self.held.get(key) == intent {
            return;
        }
        if let Some(old) = self.held.remove(key) {
            let mut others = self.holders.remove(&old).unwrap_or_default();
            others.retain(|holder| holder != key);
            if !others.is_empty() {
                self.holders.insert(old, others);
            }
        }
        if let Some(intent) = intent {
            self.held.insert(key.clone(), intent.clone());
            let holders = self.holders.entry(intent.clone()).or_default();
            holders.reserve_exact(1);
            holders.push(key.clone());
        }
    }
}
