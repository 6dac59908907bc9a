//! What a client's host functions are given, and the row with which a client declares each of its interfaces.

use std::marker::PhantomData;
use std::sync::Arc;

use demiurge_grants::{Client, Lane, Name, Role};
use demiurge_sandbox::wit::types::{self, Refusal, RefusalKind};
use demiurge_sandbox::{Answer, Clock, Interface, State};
use wasmtime::component::HasData;

use crate::guest::Guest;

/// A call, and the turn that it is part of. There is no turn while an entrypoint is only checked.
pub(crate) struct Served<H: ?Sized> {
    pub guest: Arc<Guest>,
    pub host: Option<Arc<H>>,
}

/// A client is generic over `H`, and so can ask of the turn only what its own trait names.
pub(crate) struct View<'a, H: ?Sized> {
    pub guest: Arc<Guest>,
    pub instance: &'a mut State,
    host: Option<Arc<H>>,
}

pub(crate) struct HasView<H: ?Sized>(PhantomData<H>);

impl<H: ?Sized + 'static> HasData for HasView<H> {
    type Data<'a> = View<'a, H>;
}

pub(crate) fn view<H: ?Sized + Send + Sync + 'static>(instance: &mut State) -> View<'_, H> {
    let served = instance.data::<Served<H>>().expect("only the runner makes jobs with these interfaces");
    View { guest: served.guest.clone(), host: served.host.clone(), instance }
}

impl<H: ?Sized> View<'_, H> {
    pub fn host(&self) -> Answer<Arc<H>> {
        self.host.clone().ok_or_else(|| RefusalKind::Failed.because("this call is part of no turn"))
    }

    pub fn clock(&self) -> Clock {
        self.instance.clock.clone()
    }

    /// Starts work that goes on while the guest does. `bytes` is the size of the request, and `size` gives the result's.
    pub fn start_operation<T: Send + 'static>(
        &mut self,
        bytes: usize,
        size: fn(&T) -> usize,
        work: impl Future<Output = Answer<T>> + Send + 'static,
    ) -> Answer<u32> {
        let guest = self.guest.clone();
        let queued = async move {
            let _permit = guest.at_once.acquire().await;
            work.await
        };
        self.instance.operations.start(bytes, Box::pin(queued), size)
    }
}

impl<H: ?Sized + Send + Sync> types::Host for View<'_, H> {
    fn convert_refusal(&mut self, refusal: Refusal) -> wasmtime::Result<Refusal> {
        types::Host::convert_refusal(&mut *self.instance, refusal)
    }
}

/// An interface of `wit/`, and who has it. One that a component lacks is absent from its type.
pub(crate) struct Row {
    pub interface: Interface,
    /// The client that the phase must list. With none, every call has the interface.
    pub client: Option<Client>,
    pub serial_only: bool,
    /// The capability of which some scope must be held.
    pub grant: Option<Name>,
}

/// The row of the interface that `View<$host>` implements.
macro_rules! row {
    ($host:ty, $interface:ident $(, $client:ident)?) => {
        $crate::view::Row {
            interface: demiurge_sandbox::Interface {
                name: stringify!($interface).replace('_', "-"),
                link: |linker| {
                    demiurge_sandbox::wit::$interface::add_to_linker::<_, $crate::view::HasView<$host>>(
                        linker,
                        $crate::view::view::<$host>,
                    )
                },
                nests: false,
            },
            client: [$(demiurge_grants::Client::$client)?].first().copied(),
            serial_only: false,
            grant: None,
        }
    };
}
pub(crate) use row;

impl Row {
    pub fn serial_only(self) -> Row {
        Row { serial_only: true, ..self }
    }

    pub fn granted_by(self, name: Name) -> Row {
        Row { grant: Some(name), ..self }
    }

    /// For an interface through which a guest can wait for another guest.
    pub fn nests(mut self) -> Row {
        self.interface.nests = true;
        self
    }

    /// Whether a call in this place could have the interface at all.
    pub fn suits(&self, role: Role) -> bool {
        self.client.is_none_or(|client| role.has(client))
            && (!self.serial_only || matches!(role, Role::Slot(_, Lane::Serial)))
    }
}
