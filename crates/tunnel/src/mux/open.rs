//! A connection that no exporter has accepted yet. It can move from one tunnel to another.

use std::sync::Arc;

use tokio::sync::oneshot;

use crate::connection::Connection;
use crate::flow::{Account, Backlog};
use crate::{Ending, Refusal};

pub struct Open {
    pub connection: Connection,
    pub request: Box<Request>,
}

pub struct Request {
    /// The target.
    pub encoded: Vec<u8>,
    /// A copy of what was sent behind the OPEN.
    pub early: Backlog,
    pub tries: u8,
    /// Gets the name in the ACCEPT.
    pub answer: Option<oneshot::Sender<Result<String, Refusal>>>,
}

impl Open {
    pub fn new(connection: Connection, encoded: Vec<u8>, account: &Arc<Account>) -> Self {
        let early = Backlog::new(account.clone());
        Self { connection, request: Box::new(Request { encoded, early, tries: 0, answer: None }) }
    }

    /// How the exporter answers.
    pub fn answer(&mut self) -> impl Future<Output = Result<String, Refusal>> + use<> {
        let (sender, receiver) = oneshot::channel();
        self.request.answer = Some(sender);
        async {
            let reset = || Refusal::new(crate::Reason::Unreachable, "the peer reset the stream");
            receiver.await.unwrap_or_else(|_| Err(reset()))
        }
    }

    pub fn fail(self, why: Refusal) {
        if let Some(answer) = self.request.answer {
            let _ = answer.send(Err(why.clone()));
        }
        self.connection.end(Ending::Refused(why));
    }
}
