//! Keeps a number of TPUs. It gets them only by creating and deleting `QueuedResource` objects, and knows neither Google
//! nor scripts, nor where a child has come from.

pub mod child;
pub mod children;
pub mod confirm;
pub mod decide;
pub mod demand;
pub mod garbage;
pub mod index;
pub mod memory;
pub mod metrics;
pub mod shell;
pub mod template;
