//! The email channel: unread mail is fetched by IMAP, and replies are sent by SMTP.

pub(crate) mod authenticity;
mod failure;
mod imap;
pub(crate) mod letter;
mod quotation;
mod screen;
mod smtp;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use demiurge_surface::channels::{ChannelRules, CommonSettings, Credential, EmailSettings, mail_address};
use parking_lot::Mutex;

use self::imap::Imap;
use self::screen::Screen;
use self::smtp::Smtp;
use super::setup::{Setup, SetupError};
use crate::channel::{Channel, ChannelError, Features};
use crate::inbox::Inbox;
use crate::message::{Inbound, Outbound, Route};

pub struct Email {
    settings: EmailSettings,
    imap: Imap,
    smtp: Smtp,
    screen: Screen,
    /// What each sender was last told in their conversation, and so need not be read again when they quote it.
    last_answers: Mutex<HashMap<String, String>>,
}

struct Login {
    user: Credential,
    password: Credential,
}

impl Email {
    pub(super) fn new(settings: &EmailSettings, setup: &Setup) -> Result<Self, SetupError> {
        let reader = Login {
            user: setup.for_receiving("imap_username", &settings.imap_username_env, &settings.imap_username)?,
            password: setup.for_receiving("imap_password", &settings.imap_password_env, &settings.imap_password)?,
        };
        let writer = Login {
            user: setup.required("smtp_username", &settings.smtp_username_env, &settings.smtp_username)?,
            password: setup.required("smtp_password", &settings.smtp_password_env, &settings.smtp_password)?,
        };
        let from = settings.from_address.clone().unwrap_or_else(|| writer.user.expose().to_owned());
        Ok(Self {
            settings: settings.clone(),
            last_answers: Mutex::default(),
            imap: Imap::new(settings, reader, setup)?,
            smtp: Smtp::new(settings, &writer, &from, setup)?,
            screen: Screen {
                own_address: mail_address(&from),
                allowed: settings.named_senders(),
                authserv_id: settings.authserv_id.clone(),
                trusts_from: settings.trust_from_headers,
            },
        })
    }
}

fn one_line(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(200).collect()
}

#[async_trait]
impl Channel for Email {
    fn features(&self) -> Features {
        Features { longest_text: None, command_prefix: '/', is_live: false, ..Features::CHAT }
    }

    fn direct_route(&self, sender: &str) -> Option<Route> {
        Some(Route { title: Some("A request for approval".into()), ..Route::to(sender) })
    }

    fn reaches(&self, message: &Inbound) -> bool {
        self.screen.allowed.contains(&message.sender) && self.settings.check_target(&message.route.to).is_ok()
    }

    async fn receive(self: Arc<Self>, inbox: Inbox) -> Result<(), ChannelError> {
        self.imap.watch(&self, &inbox).await
    }

    async fn send(&self, message: &Outbound) -> Result<(), ChannelError> {
        self.settings.check_target(&message.route.to).map_err(ChannelError::Refused)?;
        // A schedule's run has a session of its own, and a request that answers no mail is about another's.
        let Route { to, run, reply_to, .. } = &message.route;
        if run.is_none() && reply_to.is_some() {
            self.last_answers.lock().insert(to.clone(), message.text.clone());
        }
        self.smtp.send(message).await
    }
}
