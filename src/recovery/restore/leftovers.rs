//! Taking back what a request of restoration's has made after the application had undone it. Such a
//! request is on another channel than the application's, and may have been stuck there for long.

use super::tasks::Item;
use crate::RequestId;
use crate::method::{Method, QueueDelete};
use crate::recovery::RecoveringClient;

impl RecoveringClient {
    /// Takes the answer to any request.
    pub(super) fn remove_leftover(&mut self, id: RequestId, reply: Option<&Method<'_>>) {
        let (Some(item), Some(reply)) = (self.restoration.making.remove(&id), reply) else {
            return;
        };
        let undo = match (&item, reply) {
            _ if self.is_own(&item) => return,
            // One that is in use has been declared by somebody else since.
            (_, Method::QueueDeclareOk(ok)) if ok.message_count == 0 && ok.consumer_count == 0 => {
                QueueDelete::new(&ok.queue).into()
            }
            (Item::Binding(binding), _) => self.topology.unbind_request(binding).into_owned(),
            _ => return,
        };
        if let Some(channel) = self.open_scratch() {
            // A failure means that the connection is ending.
            let _ = self.client.request(channel, undo);
            let _ = self.client.close_channel(channel);
        }
    }
}
