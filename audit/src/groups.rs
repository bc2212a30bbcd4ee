//! Brings together the facts that share a key, in little memory.
//!
//! Facts are dealt into partitions by the hash of their key, and a partition that fills is moved
//! to a temporary file with no name. Reading back needs one partition in memory for each thread.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use tempfile::SpooledTempFile;

const PARTITIONS: usize = 256;
/// A partition is moved out at the first size, so that its next fact mostly fits in the second.
const CHUNK_BYTES: usize = 7 * 1024;
const TAIL_BYTES: usize = 8 * 1024;
/// A small store needs no file at all.
const IN_MEMORY_BYTES: usize = 1024 * 1024;

pub struct Groups {
    /// Random, so that no store can be built to fill one partition.
    hasher: RandomState,
    partitions: Vec<Mutex<Partition>>,
    file: Mutex<io::Result<SpooledTempFile>>,
}

#[derive(Default)]
struct Partition {
    tail: Vec<u8>,
    /// The offset and length of each part that is in the file.
    chunks: Vec<(u64, usize)>,
}

/// The facts of one key, in no particular order.
pub struct Group<'a> {
    pub key: &'a str,
    records: &'a [(usize, &'a [u8])],
}

impl<'a> Group<'a> {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn facts<T: Deserialize<'a>>(&self) -> impl Iterator<Item = T> {
        let decode = |(_, bytes): &(usize, &'a [u8])| postcard::from_bytes(bytes);
        self.records.iter().map(move |record| decode(record).expect("`add` wrote this type"))
    }
}

impl Default for Groups {
    fn default() -> Self {
        Groups {
            hasher: RandomState::new(),
            partitions: (0..PARTITIONS).map(|_| Mutex::default()).collect(),
            file: Mutex::new(Ok(SpooledTempFile::new(IN_MEMORY_BYTES))),
        }
    }
}

impl Groups {
    /// Files a fact. A failure to write is kept for [`Groups::drain`].
    pub fn add(&self, key: &str, fact: &impl Serialize) {
        let index = self.hasher.hash_one(key) as usize % PARTITIONS;
        let Partition { tail, chunks } = &mut *lock(&self.partitions[index]);
        framed(tail, |out| out.extend_from_slice(key.as_bytes()));
        framed(tail, |out| *out = postcard::to_extend(fact, std::mem::take(out)).expect("a fact"));
        if tail.len() >= CHUNK_BYTES {
            let mut file = lock(&self.file);
            match file.as_mut().map(|file| append(file, tail)) {
                Ok(Ok(offset)) => chunks.push((offset, tail.len())),
                Ok(Err(error)) => *file = Err(error),
                Err(_) => {}
            }
            tail.clear();
            tail.shrink_to(TAIL_BYTES);
            tail.reserve_exact(TAIL_BYTES);
        }
    }

    /// Hands each group to `visit`, on several threads, and gives the state of each thread.
    pub fn drain<S: Default + Send>(
        &self,
        visit: impl Fn(&mut S, Group) + Sync,
    ) -> io::Result<Vec<S>> {
        let next = AtomicUsize::new(0);
        let results = on_each_core(|| {
            let (mut state, mut bytes) = (S::default(), Vec::new());
            while let Some(partition) = self.partitions.get(next.fetch_add(1, Ordering::Relaxed)) {
                self.load(std::mem::take(&mut lock(partition)), &mut bytes)?;
                split(&bytes, |group| visit(&mut state, group));
            }
            Ok(state)
        });
        *lock(&self.file) = Ok(SpooledTempFile::new(IN_MEMORY_BYTES));
        results.into_iter().collect()
    }

    fn load(&self, partition: Partition, bytes: &mut Vec<u8>) -> io::Result<()> {
        let mut file = lock(&self.file);
        let file =
            file.as_mut().map_err(|error| io::Error::new(error.kind(), error.to_string()))?;
        bytes.clear();
        for (offset, length) in partition.chunks {
            let start = bytes.len();
            bytes.resize(start + length, 0);
            file.seek(SeekFrom::Start(offset))?;
            file.read_exact(&mut bytes[start..])?;
        }
        bytes.extend(partition.tail);
        Ok(())
    }
}

fn append(file: &mut SpooledTempFile, bytes: &[u8]) -> io::Result<u64> {
    let offset = file.seek(SeekFrom::End(0))?;
    file.write_all(bytes).map(|()| offset)
}

/// Puts the length of what `write` appends in front of it.
fn framed(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    write(out);
    let length = u32::try_from(out.len() - start - 4).expect("a row's size is limited");
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

fn next_frame<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let frame;
    (frame, *bytes) = rest.split_at(u32::from_le_bytes(*length) as usize);
    Some(frame)
}

fn split(mut bytes: &[u8], mut visit: impl FnMut(Group)) {
    let (mut numbers, mut keys, mut records) = (HashMap::new(), Vec::new(), Vec::new());
    while let (Some(key), Some(fact)) = (next_frame(&mut bytes), next_frame(&mut bytes)) {
        let number = *numbers.entry(key).or_insert_with(|| {
            keys.push(str::from_utf8(key).expect("a key is text"));
            keys.len() - 1
        });
        records.push((number, fact));
    }
    records.sort_by_key(|(number, _)| *number);
    for records in records.chunk_by(|a, b| a.0 == b.0) {
        visit(Group { key: keys[records[0].0], records });
    }
}

/// Runs `work` once for each core, up to the few that one reader can keep busy.
pub fn on_each_core<T: Send>(work: impl Fn() -> T + Sync) -> Vec<T> {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4));
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(&work)).collect();
        let join = |thread: std::thread::ScopedJoinHandle<T>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        threads.into_iter().map(join).collect()
    })
}

/// Locks a mutex. A panic in another thread ends the audit when that thread is joined.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn facts_that_went_through_the_file_come_back_with_their_key() {
        let (groups, padding) = (Groups::default(), "x".repeat(500));
        for number in 0..20_000_u32 {
            groups.add(&(number % 1000).to_string(), &(number, &padding));
        }
        assert!(lock(&groups.file).as_ref().unwrap().is_rolled());

        let check = |seen: &mut usize, group: Group| {
            let numbers: Vec<_> = group.facts::<(u32, &str)>().map(|fact| fact.0).collect();
            let first: u32 = group.key.parse().unwrap();
            assert_eq!(numbers, (first..20_000).step_by(1000).collect::<Vec<_>>());
            *seen += 1;
        };
        assert_eq!(groups.drain(check).unwrap().into_iter().sum::<usize>(), 1000);
    }
}
