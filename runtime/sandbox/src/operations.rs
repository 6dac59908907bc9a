//! Work that the host does for a guest while the guest goes on. It all ends with the call.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::task::{AbortHandle, JoinSet};

use crate::Answer;
use crate::memory::{Budget, Reservation};
use crate::wit::types::RefusalKind;

const MOST_OPEN: usize = 1024;

type Product = Box<dyn Any + Send>;

type Done = Answer<(Product, Reservation)>;

pub struct Operations {
    /// The runtime that the call came from, wherever the guest itself is running by now.
    runtime: Handle,
    tasks: JoinSet<(u32, Done)>,
    running: HashMap<u32, AbortHandle>,
    done: HashMap<u32, Done>,
    unreported: Vec<u32>,
    next: u32,
    /// For the requests and results that the host holds.
    budget: Arc<Budget>,
}

impl Operations {
    pub(crate) fn new(budget: Arc<Budget>) -> Operations {
        Operations {
            runtime: Handle::current(),
            tasks: JoinSet::new(),
            running: HashMap::new(),
            done: HashMap::new(),
            unreported: Vec::new(),
            next: 0,
            budget,
        }
    }

    /// For a result that is still arriving.
    pub fn reservation(&self) -> Reservation {
        self.budget.reservation()
    }

    /// Runs `work`, whose request takes `bytes`. `size` says how many its result takes until the guest fetches it.
    pub fn start<T: Send + 'static>(
        &mut self,
        bytes: usize,
        work: BoxFuture<'static, Answer<T>>,
        size: fn(&T) -> usize,
    ) -> Answer<u32> {
        if self.running.len() + self.done.len() >= MOST_OPEN {
            return Err(
                RefusalKind::Failed.because(format!("a call can have at most {MOST_OPEN} operations under way"))
            );
        }
        let (request, budget) = (self.budget.reserve(bytes)?, self.budget.clone());
        self.next = self.next.wrapping_add(1);
        let id = self.next;
        let task = work.map(move |answer| {
            drop(request);
            let hold = |product: T| -> Done {
                let held = budget.reserve(size(&product))?;
                Ok((Box::new(product), held))
            };
            (id, answer.and_then(hold))
        });
        self.running.insert(id, self.tasks.spawn_on(task, &self.runtime));
        Ok(id)
    }

    pub(crate) fn cancel(&mut self, id: u32) {
        self.running.remove(&id).inspect(|task| task.abort());
        self.done.remove(&id);
        while let Some(ended) = self.tasks.try_join_next() {
            self.collect(ended);
        }
    }

    /// Waits, for ever if nothing is running, until some have finished that were not reported before.
    pub(crate) async fn any(&mut self) {
        while self.unreported.is_empty() {
            self.collect_next().await;
        }
    }

    pub(crate) fn report(&mut self) -> Vec<u32> {
        while let Some(ended) = self.tasks.try_join_next() {
            self.collect(ended);
        }
        std::mem::take(&mut self.unreported)
    }

    pub(crate) async fn finish(&mut self, id: u32) -> Answer<Product> {
        while self.running.contains_key(&id) {
            self.collect_next().await;
        }
        self.unreported.retain(|other| *other != id);
        let done = self.done.remove(&id).ok_or_else(|| RefusalKind::Invalid.because("no such operation"))?;
        done.map(|(product, _)| product)
    }

    async fn collect_next(&mut self) {
        match self.tasks.join_next().await {
            Some(ended) => self.collect(ended),
            None => std::future::pending().await,
        }
    }

    fn collect(&mut self, ended: Result<(u32, Done), tokio::task::JoinError>) {
        let (id, done) = match ended {
            Ok(ended) => ended,
            Err(error) => match self.running.iter().find(|(_, task)| task.id() == error.id()) {
                Some((id, _)) => (*id, Err(RefusalKind::Failed.because("the host could not finish the operation"))),
                None => return,
            },
        };
        if self.running.remove(&id).is_some() {
            self.done.insert(id, done);
            self.unreported.push(id);
        }
    }
}
