"""Plans a segment's whole forward and backward pass for one batch size, so that each is one call from Python."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from archspec.inference.native.kernels.elementwise import assignment, clearing
from archspec.inference.native.plan import CallTable
from archspec.inference.native.runtime import Executable, compile_all
from archspec.inference.native.target import host
from archspec.inference.native.terms import Term, term_of
from archspec.inference.native.training.backward import lower_backward
from archspec.inference.native.training.forward import lower_forward
from archspec.inference.native.training.norms import Norm
from archspec.inference.native.training.passes import ChunkPlans, Lowering, TrainingPass, library
from archspec.inference.native.training.storage import Place, Placement, Site, Storage
from archspec.inference.native.training.timeline import Arenas, Timeline
from archspec.inference.native.views import FLOAT, Buffer, View, dense
from archspec.ops.normalization import BatchNorm

TensorKey = tuple[int, str]  # A node, and the name of one of its parameters or buffers.


class Mode(NamedTuple):
    """What may differ from one call of a segment to the next, and needs another plan."""

    batch: int
    threads: int
    frozen: frozenset[int]  # The BatchNorms that use their running statistics.
    has_backward: bool
    layouts: tuple[tuple[int, ...], ...]  # The strides of each of the layers' tensors.


class SegmentPlan:
    """The `tensors` give only their layouts.

    Both passes take the addresses of the two arenas, of the `tensors`, and of the placement's exposed storages. The
    backward pass then takes the gradients of the outputs, of the inputs that need one, and of the `trained` tensors.
    """

    def __init__(
        self,
        placement: Placement,
        tensors: Mapping[TensorKey, Tensor],
        trained: Sequence[TensorKey],
        mode: Mode,
        chunk_plans: ChunkPlans,
    ) -> None:
        batch, threads, has_backward = mode.batch, mode.threads, mode.has_backward

        def passes(sites: Sequence[Site], lowering: Lowering) -> list[TrainingPass]:
            return [TrainingPass(site.group, lowering, batch, threads, chunk_plans) for site in sites]

        learning_sites = [site for site in reversed(placement.sites) if site.has_backward and has_backward]
        forward_passes, backward_passes = passes(placement.sites, lower_forward), passes(learning_sites, lower_backward)
        kernels = (kernel for each in forward_passes + backward_passes for kernel in each.kernels())
        compile_all(library(), kernels, threads)

        planner = _Planner(placement, tensors, trained, mode)
        for site, forward_pass in zip(placement.sites, forward_passes, strict=True):
            planner.add_forward(site, forward_pass)
        if has_backward:
            planner.take_output_gradients()
        for site, backward_pass in zip(learning_sites, backward_passes, strict=True):
            planner.add_backward(site, backward_pass)

        arenas = Arenas(planner.forward, planner.backward)
        self.kept_size, self.passing_size = arenas.kept.size, arenas.passing.size

        def executable(timeline: Timeline, external: Sequence[Buffer]) -> Executable:
            table = CallTable(arenas.schedule(timeline), [arenas.kept, arenas.passing, *external], threads, host())
            return Executable(table, library(), among_torch=True)

        self.forward = executable(planner.forward, planner.given)
        self.backward = executable(planner.backward, planner.given + planner.given_later) if has_backward else None


class _Views(dict[Storage, View]):
    """A view for each storage, with the channels last, made when it is first asked for."""

    def __init__(self, make: Callable[[Storage], View]) -> None:
        self.make = make

    def __missing__(self, storage: Storage) -> View:
        self[storage] = self.make(storage)
        return self[storage]

    def at(self, place: Place) -> View:
        return self[place.storage].narrow(-1, place.channels)


class _Planner:
    def __init__(
        self, placement: Placement, tensors: Mapping[TensorKey, Tensor], trained: Sequence[TensorKey], mode: Mode
    ) -> None:
        self.placement, self.frozen, self.batch = placement, mode.frozen, mode.batch
        self.forward, self.backward = Timeline(mode.threads), Timeline(mode.threads)
        self.maps = _Views(self._new_map)
        self.gradients = _Views(self._new_gradient)
        self.moments = _Views(lambda storage: dense((3, storage.shape[0])))
        self.corrections = _Views(self._new_correction)  # The shift and the slope of the gradient through the moments.
        self.norms: dict[int, Norm] = {}  # By node.

        self.tensors: dict[int, dict[str, View]] = {id: {} for id in placement.ids}
        self.tensor_gradients: dict[int, dict[str, View]] = {id: {} for id in placement.ids}
        self.given: list[Buffer] = []
        for (id, name), tensor in tensors.items():
            self.tensors[id][name] = _external(_view_like(tensor), self.given)
        for storage in placement.exposed:
            _external(self.maps[storage], self.given)

        self.given_later: list[Buffer] = []
        self.output_gradients = [
            _external(self._new_map(Storage(place.shape, is_exposed=True)), self.given_later)
            for place in placement.outputs
        ]
        for place in placement.learning_inputs:
            _external(self.gradients[place.storage], self.given_later)
        for id, name in trained:
            self.tensor_gradients[id][name] = _external(_view_like(tensors[id, name]), self.given_later)

    def _new_map(self, storage: Storage) -> View:
        return Place.whole(storage).operand(self.placement.item).new_map(self.batch)

    def _new_gradient(self, storage: Storage) -> View:
        gradient = self._new_map(storage)
        if storage.starts_at_zero:
            self.backward.add_steps([clearing(host(), gradient)])
        return gradient

    def _new_correction(self, storage: Storage) -> View:
        correction = dense((2, storage.shape[0]))
        self.backward.add_steps([clearing(host(), correction)])
        return correction

    def add_forward(self, site: Site, forward_pass: TrainingPass) -> None:
        for node, operation in zip(site.nodes, site.group.operations, strict=True):
            if isinstance(node.op, BatchNorm):
                moments = None if node.id in self.frozen else self.moments.at(site.operands[operation.inputs[0]])
                self.norms[node.id] = Norm(node.op, self.tensors[node.id], moments)
                self.forward.add_steps([assignment(host(), self.norms[node.id].forward())])
        forward_pass.add_to(self.forward, self._bindings(site) | {"moments": self.moments.at(site.result)})

    def take_output_gradients(self) -> None:
        placement = self.placement
        for place, write, given in zip(placement.outputs, placement.output_writes, self.output_gradients, strict=True):
            if write == "store" and placement.is_unshared(place):
                self.gradients[place.storage] = given
            elif write != "none":
                own = self.gradients.at(place)
                value = term_of(given) + own if write == "add" else term_of(given)
                self.backward.add_steps([assignment(host(), {own: value})])

    def add_backward(self, site: Site, backward_pass: TrainingPass) -> None:
        bindings = self._bindings(site)
        bindings["gradient"] = self.gradients.at(site.result)
        for number, (place, operand) in enumerate(zip(site.operands, site.group.operands, strict=True)):
            if operand.gradient != "none":
                bindings["gradient", number] = self.gradients.at(place)
        if site.group.has_statistics:
            bindings["mean"] = self.moments.at(site.result).rows()[1]
            bindings["shift"], bindings["slope"] = self.corrections.at(site.result).rows()
        backward_pass.add_to(self.backward, bindings)
        for node, operation in zip(site.nodes, site.group.operations, strict=True):
            if node.id in self.norms:
                self._finish_norm(node.id, site.operands[operation.inputs[0]])

    def _finish_norm(self, id: int, source: Place) -> None:
        norm, stores = self.norms[id], dict[View, Term]()
        for name, view in self.tensor_gradients[id].items():
            stores[view.split(0, 1)] = norm.gradients()[name]
        if id not in self.frozen:
            stores |= norm.corrected(self.corrections.at(source))
        if stores:
            self.backward.add_steps([assignment(host(), stores)])

    def _bindings(self, site: Site) -> dict[Hashable, View]:
        """The maps that both passes name, and what they name of each operation."""
        bindings: dict[Hashable, View] = {"result": self.maps.at(site.result)}
        for number, place in enumerate(site.operands):
            bindings["operand", number] = self.maps.at(place)
        for number, node in enumerate(site.nodes, start=len(site.operands)):
            for name, view in self.tensors[node.id].items():
                bindings[number, name] = view
            for name, view in self.tensor_gradients[node.id].items():
                bindings[number, name, "gradient"] = view
            if norm := self.norms.get(node.id):
                bindings |= {(number, "mean"): norm.mean, (number, "scale"): norm.scale, (number, "sums"): norm.sums}
        return bindings


def _view_like(tensor: Tensor) -> View:
    return dense(tuple(tensor.shape))._replace(strides=tuple(stride * FLOAT for stride in tensor.stride()))


def _external(view: View, buffers: list[Buffer]) -> View:
    """The caller supplies the view's buffer, after those listed so far."""
    view.buffer.is_external = True
    buffers.append(view.buffer)
    return view
