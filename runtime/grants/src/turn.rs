//! The small types of a turn that several crates share.

/// An enum whose variants are each written as one word.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "snake_case")]
        pub enum $name { $($(#[$about])* $variant,)* }

        impl $name {
            pub const ALL: &[$name] = &[$($name::$variant,)*];

            pub fn as_str(self) -> &'static str {
                match self { $($name::$variant => $text,)* }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let found = Self::ALL.iter().find(|word| word.as_str().eq_ignore_ascii_case(text.trim()));
                found.copied().ok_or_else(|| format!("`{text}` is not one of {}", [$($text),*].join(", ")))
            }
        }
    };
}
pub(crate) use words;

words! {
    /// Whether a slot takes part in the turn or runs beside it.
    Lane {
        /// In order; may change the prompt, the history and the result.
        Serial "serial",
        /// In the background; may change none of them.
        Parallel "parallel",
    }
}

words! {
    /// What the history keeps of a delivery.
    HistoryPolicy {
        /// Stored, and sent to the model in later turns.
        Persist "persist",
        /// Stored, but not sent to the model.
        ModelHidden "model_hidden",
        /// Not stored.
        Transient "transient",
    }
}

words! {
    /// How a background task stands.
    TaskStatus {
        Running "running",
        Succeeded "succeeded",
        Failed "failed",
        Cancelled "cancelled",
        /// The process that ran it ended first.
        Lost "lost",
    }
}

/// Whether a state key belongs to one session, to one sender's sessions with a core, or to all of a core's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateScope {
    Core,
    Sender,
    Session,
}

/// Which of a child core's tools or slots take part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    All,
    /// These alone. The defaults, `base_input` and `base_output`, are listed by name.
    Only(Vec<String>),
}

/// Who a turn is for. It owns the sessions that it starts, and is named in `ctx.turn` and the audit.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Sender {
    /// `cli`, `schedule`, `acp`, `mcp`, or the name of a channel.
    pub channel: String,
    /// The channel's own stable id for the person.
    pub id: String,
    pub name: Option<String>,
    /// Whether they may run administrative commands.
    pub operator: bool,
}

impl Sender {
    const LOCAL_CHANNEL: &str = "cli";
    pub const SCHEDULE_CHANNEL: &str = "schedule";

    /// The person at the terminal, who owns the runtime home.
    pub fn local() -> Self {
        Self { channel: Self::LOCAL_CHANNEL.into(), id: "local".into(), name: None, operator: true }
    }

    /// The person at an editor, through `demiurge acp`.
    pub fn editor() -> Self {
        Self { channel: "acp".into(), id: "editor".into(), ..Self::local() }
    }

    /// A client of `demiurge mcp serve`. It answers approvals, and so is an operator.
    pub fn mcp_client(transport: &str) -> Self {
        Self { channel: "mcp".into(), id: transport.into(), ..Self::local() }
    }

    /// The runs of one of a core's schedule files.
    pub fn schedule(id: &str) -> Self {
        Self { channel: Self::SCHEDULE_CHANNEL.into(), id: id.into(), ..Self::default() }
    }

    /// The operators that every core has, whatever its channels.
    pub fn built_in() -> [Self; 4] {
        [Self::local(), Self::editor(), Self::mcp_client("stdio"), Self::mcp_client("http")]
    }

    /// The `CHANNEL:ID` that sessions and audit entries record.
    pub fn key(&self) -> String {
        format!("{}:{}", self.channel, self.id)
    }

    /// Only the person at the terminal reaches other people's sessions; a channel's operator does not.
    pub fn is_local(&self) -> bool {
        self.channel == Self::LOCAL_CHANNEL
    }

    pub fn is_schedule(&self) -> bool {
        self.channel == Self::SCHEDULE_CHANNEL
    }
}
