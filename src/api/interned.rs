//! Values that are kept once, however many objects have them. A set copies its template into every child, and each
//! child comes from the API server with a copy of its own.

use std::{
    any::Any,
    borrow::Cow,
    collections::HashMap,
    hash::{BuildHasher, Hash, RandomState},
    ops::{Deref, DerefMut},
    sync::{Arc, LazyLock, Weak},
};

use parking_lot::Mutex;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize};

/// A `T` that shares its memory with those that are equal. One that is changed becomes a copy of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Interned<T>(Arc<T>);

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
/// By hash. Of two values with the same hash, the older is no longer shared.
static POOL: LazyLock<Mutex<HashMap<u64, Weak<dyn Any + Send + Sync>>>> = LazyLock::new(Mutex::default);

impl<T: Hash + PartialEq + Send + Sync + 'static> From<T> for Interned<T> {
    fn from(value: T) -> Self {
        let hash = HASHER.hash_one((value.type_id(), &value));
        let mut pool = POOL.lock();
        if let Some(known) = pool.get(&hash).and_then(Weak::upgrade)
            && let Ok(known) = known.downcast::<T>()
            && *known == value
        {
            return Self(known);
        }
        // Values that are gone are swept out before the table would grow. The spare room keeps sweeps rare.
        if pool.len() == pool.capacity() {
            pool.retain(|_, known| known.strong_count() > 0);
            let in_use = pool.len();
            pool.reserve(in_use);
        }
        let value = Arc::new(value);
        pool.insert(hash, Arc::<T>::downgrade(&value));
        Self(value)
    }
}

impl<T> Deref for Interned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for Interned<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}

impl<'de, T: Deserialize<'de> + Hash + PartialEq + Send + Sync + 'static> Deserialize<'de> for Interned<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Self::from)
    }
}

impl<T: JsonSchema> JsonSchema for Interned<T> {
    fn inline_schema() -> bool {
        T::inline_schema()
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_reaches_no_other_holder_and_no_later_one() {
        let intern = || Interned::from(String::from("before"));
        let (mut changed, other) = (intern(), intern());
        changed.push('!');
        assert_eq!([changed.as_str(), other.as_str(), intern().as_str()], ["before!", "before", "before"]);
    }

    #[test]
    fn values_that_are_gone_do_not_pile_up() {
        for number in 0..100_000 {
            drop(Interned::from(number));
        }
        assert!(POOL.lock().len() < 50_000);
    }
}
