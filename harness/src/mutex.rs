//! Locking a mutex, whatever has panicked.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A poisoned lock here guards plain data that is whole after every statement.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
