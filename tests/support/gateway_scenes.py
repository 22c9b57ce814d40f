"""Devices for a test's server, and a relay that can watch them or lie to them."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np

from fednews.client import Client, Policy
from fednews.client.feed.history import History
from fednews.server.service.roster import issue_tokens
from fednews.server.service.status import status
from fednews.shared.aggregation import messages_pb2
from fednews.shared.gateway import calls
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.protocol import wire
from local_flower import wait_until

POLICY = Policy(min_cohort=4, compute_seconds=0.01)
# For tests that read the sum: no noise, and time enough to compute on a busy machine.
EXACT = Policy(epsilon=float("inf"), min_cohort=4, compute_seconds=1.5)


def device(state, address, name="device", policy=POLICY, **options):
    [token] = issue_tokens(state, 1)
    return Client.open(state.folder.parent / f"{name}.db", address, token, policy, **options)


def devices(state, address, count=6, policy=POLICY, **options):
    return [device(state, address, f"device-{i}", policy, **options) for i in range(count)]


def browse(client, impressions):
    client.sync()
    for _ in range(impressions):
        feed = client.recommend(6)
        client.record(feed, [feed[2]])


def together(clients, wait=20):
    with ThreadPoolExecutor(len(clients) or 1) as pool:
        return list(pool.map(lambda client: client.participate(wait), clients))


def await_round(client, number):
    """Wait until this round is open, counting from 0."""

    def is_open():
        notice = client._connection.look()
        return notice.HasField("offer") and notice.offer.round == number

    wait_until(is_open, 60, f"round {number}")


def await_status(state, name, value):
    wait_until(lambda: status(state)[name] == value, 60, f"{name} = {value}")


def vector_of(client):
    edition = client._current()
    with client._store.reading() as db:
        kept = edition.kept(db)
        examples = edition.examples(History(db, 90), kept)
    return edition.model.update(edition.catalogue, kept, examples, len(edition.model.weights) + 3)


def graph_of(state, client, which):
    model = pb.Model.FromString(state.file(client._current().names[1]).read_bytes())
    return state.file(getattr(model, which)).read_bytes()


def cohort_totals(state):
    with state.database.reading() as db:
        rows = db.execute("SELECT total FROM cohorts WHERE outcome = 'summed'")
        return [np.frombuffer(total) for [total] in rows]


class Relay:
    """Passes calls on to a real server, and notes the size of all that the device sends."""

    def __init__(self, upstream):
        self.channel, self.sent, self.files = grpc.insecure_channel(upstream), [], {}
        self.look, self.fetch, self.frame = (lambda each: each,) * 3
        self.script = None  # takes the server's place in a round

    def publish(self, content):
        self.files[calls.file_name(content)] = content
        return calls.file_name(content)

    def swap_graph(self, **graphs):
        """Give the device other graphs, but tell the server that it has the real ones."""
        real = pb.Notice.FromString(self._call("unary_unary", "Look")(b"")).model
        model = pb.Model.FromString(self._file(real))
        model.MergeFrom(pb.Model(**{name: self.publish(graph) for name, graph in graphs.items()}))
        false = self.publish(model.SerializeToString())

        def look(notice):
            notice.model = false
            return notice

        def frame(frame):
            if frame.HasField("join"):
                frame.join.model = real
            return frame

        self.look, self.frame = look, frame

    def invite(self, mechanism, round_id=None, on_reply=lambda: None):
        """Invite whoever joins, on these terms, and end the round after its first reply."""

        def script(requests):
            yield pb.Frame(challenge=bytes(32))
            next(requests)
            invite = messages_pb2.Invite(mechanism=wire.encode_mechanism(mechanism), seat=0)
            id_ = round_id or os.urandom(16)
            request = messages_pb2.Request(version=1, round_id=id_, invite=invite)
            yield pb.Frame(stage=request.SerializeToString())
            if next(requests, None):
                on_reply()

        self.script = script

    def handlers(self):
        def look(request, _):
            self.sent.append(("Look", len(request)))
            notice = pb.Notice.FromString(self._call("unary_unary", "Look")(request))
            return self.look(notice).SerializeToString()

        def enrol(request, _):
            self.sent.append(("Enrol", len(request)))
            return self._call("unary_unary", "Enrol")(request)

        def fetch(request, _):
            self.sent.append(("Fetch", request))
            for name in pb.FetchRequest.FromString(request).names:
                yield pb.File(content=self.fetch(self._file(name))).SerializeToString()

        def participate(requests, context):
            def noted():
                for request in requests:
                    self.sent.append(("Participate", len(request)))
                    yield self.frame(pb.Frame.FromString(request)).SerializeToString()

            if self.script:
                yield from (frame.SerializeToString() for frame in self.script(noted()))
                return
            try:
                yield from self._call("stream_stream", "Participate")(noted())
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

        return {
            "Look": grpc.unary_unary_rpc_method_handler(look),
            "Enrol": grpc.unary_unary_rpc_method_handler(enrol),
            "Fetch": grpc.unary_stream_rpc_method_handler(fetch),
            "Participate": grpc.stream_stream_rpc_method_handler(participate),
        }

    def _file(self, name):
        if name in self.files:
            return self.files[name]
        [file] = self._call("unary_stream", "Fetch")(
            pb.FetchRequest(names=[name]).SerializeToString()
        )
        return pb.File.FromString(file).content

    def _call(self, kind, method):
        return getattr(self.channel, kind)(f"/{calls.SERVICE}/{method}")


@contextmanager
def relaying(upstream):
    relay = Relay(upstream)
    handler = grpc.method_handlers_generic_handler(calls.SERVICE, relay.handlers())
    server = grpc.server(ThreadPoolExecutor(8), [handler])
    relay.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield relay
    finally:
        server.stop(0).wait()
        relay.channel.close()
