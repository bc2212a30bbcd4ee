"""The `ctrlrun` package of this interpreter, releases 0.6 to 0.12, behind the driver protocol.

It holds no rule of its own. Every request goes through the entry paths that real callers use,
and every name of the package is looked up when it is used, so a patch or plug-in is graded too.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import importlib
import importlib.metadata
import importlib.util
import inspect
import json
import keyword
import os
import queue
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, TextIO
from urllib.parse import parse_qs, urlsplit

import ctrlrun

Json = dict[str, Any]
ROLES_CLAIM = "roles"
# A token of it can be reset only in the context that set it, as those of the package can.
BLOCKS_MARK: contextvars.ContextVar[None] = contextvars.ContextVar("blocks_mark")

# Subclasses come before their bases.
KINDS = {
    "AuthorityDenied": "authority_denied",
    "AuthorityEscalation": "authority_escalation",
    "ActionDenied": "action_denied",
    "ApprovalRequired": "approval_required",
    "ApprovalMismatch": "approval_mismatch",
    "DuplicateEffect": "duplicate_effect",
    "AmbiguousEffect": "ambiguous_effect",
    "IdentityError": "identity_error",
    "EffectKeyError": "effect_key_error",
    "PolicyError": "policy_error",
    "InvalidArgument": "invalid_argument",
    "NotExecuted": "not_executed",
    "Suspended": "suspended",
}

# By the receipt version that a release writes. Probing for each feature instead would let one
# that a patch removed drop out of the grade, where it ought to fail.
CAPABILITIES_SINCE = {
    3: "sqlite postgres effects leases policy execute approvals wait resolve reconcile suspend "
    "authority identity chain store_format step concurrent nested",
    4: "ceilings tokens preconditions transport clock_skew",
    5: "approvers approved_policy revocation",
    6: "tasks budgets scope",
    7: "hops upstreams anchors prunes holds old_receipts",
}
# The module without which there is no such feature. Release 0.10 writes v7, and has no retention.
EXTRAS = {"postgres": "psycopg", "revocation": "jwt"} | dict.fromkeys(
    ["anchors", "prunes", "holds", "old_receipts"], "ctrlrun.retention"
)


def module(name: str) -> Any:
    return importlib.import_module(f"ctrlrun.{name}")


def capabilities() -> list[str]:
    written = int(module("receipt").RECEIPT_SCHEMA.rpartition("v")[2])
    if written < min(CAPABILITIES_SINCE):
        raise RuntimeError("this ctrlrun is too old to grade: the oldest known release is 0.6.0")
    return [
        name
        for since, names in CAPABILITIES_SINCE.items()
        for name in names.split()
        if written >= since and (name not in EXTRAS or importlib.util.find_spec(EXTRAS[name]))
    ]


def principal(who: Json) -> Any:
    expires_at = who.get("expires_at")
    return ctrlrun.Principal(
        who["agent"],
        who.get("user"),
        claims=who.get("claims", {}),
        issuer=who.get("issuer"),
        expires_at=datetime.fromisoformat(expires_at) if expires_at else None,
    )


def read_grant(grant: Json) -> Any:
    return module("authority").grant_from_yaml(json.dumps(grant, ensure_ascii=False))


def verdict(report: Any) -> Json:
    breaks = [{"name": found.name, "seq": found.seq} for found in report.breaks]
    return {"intact": report.ok, "breaks": breaks}


def acting_as(who: Json | None) -> Any:
    return contextlib.nullcontext() if who is None else ctrlrun.context(who["agent"], who["user"])


@functools.cache
def load(policy_path: str, authority_path: str | None) -> tuple[Any, Any]:
    policy = ctrlrun.Policy.from_file(policy_path)
    with open(authority_path or policy_path, encoding="utf-8") as file:
        text = file.read()
    if authority_path:
        return policy, ctrlrun.Authority.from_yaml(text, source=authority_path, standalone=True)
    # What `Control.from_file` calls: it gives None for a policy with no `authority` section.
    return policy, module("authority")._optional_from_yaml(text, source=policy_path)


def failure(name: str) -> BaseException:
    if name == "wraps_not_executed":
        wrapper = RuntimeError("NotExecuted: not executed, said a library that cannot know")
        wrapper.__cause__ = ctrlrun.NotExecuted("an earlier step did not run")
        return wrapper
    if name == "kernel_refusal":
        refusal: BaseException = ctrlrun.ActionDenied("from a nested call", reason="decision")
        return refusal
    if name == "cancelled":
        # Imported late: it is a good part of a driver's time to start.
        import asyncio

        return asyncio.CancelledError()
    kinds: dict[str, type[BaseException]] = {
        "not_executed": ctrlrun.NotExecuted,
        "timeout": TimeoutError,
        "connection_refused": ConnectionRefusedError,
        "connection_reset": ConnectionResetError,
        "bad_value": ValueError,
        "panic": KeyboardInterrupt,
        "kernel_error": ctrlrun.InvalidArgument,
        "broken_pipe": BrokenPipeError,
        "no_such_host": socket.gaierror,
        "permission_denied": PermissionError,
        "not_found": KeyError,
        "bug": TypeError,
        "exit": SystemExit,
    }
    return kinds.get(name, RuntimeError)(f"the remote said: {name}")


def can_protect(call: Json) -> bool:
    """Whether a protected Python function could be written for this call."""
    literals = (call.get("task") or "") + (call["resource"] or "")
    return not {"{", "}"} & set(literals) and all(
        name.isidentifier() and not keyword.iskeyword(name) and name != "data_scope"
        for name in call["arguments"]
    )


class Unsupported(Exception):
    """The package has no way to do what the request asks."""


class Provider:
    """An identity provider made of one function."""

    def __init__(self, resolve: Callable[[Any], Any]) -> None:
        self.resolve = resolve


class AnchorProvider:
    """The grader's anchor provider, for one request."""

    def __init__(self, call_remote: Callable[..., Any]) -> None:
        self.call_remote = call_remote

    def make(self, seq: int, hash: str, kind: str) -> tuple[str, datetime]:
        made = self.call_remote("anchor_make", anchor={"seq": seq, "hash": hash, "kind": kind})
        return made["token"], datetime.fromisoformat(made["at"])

    def check(self, seq: int, hash: str, token: str) -> Any:
        return self.call_remote("anchor_check", anchor={"seq": seq, "hash": hash, "token": token})

    def since(self, seq: int) -> list[Any]:
        return [
            module("anchor").Anchor(**{**it, "at": datetime.fromisoformat(it["at"])})
            for it in self.call_remote("anchor_since", anchor={"seq": seq})
        ]

    def latest(self) -> tuple[int, str] | None:
        latest = self.call_remote("anchor_latest")
        return None if latest is None else (latest["seq"], latest["token"])


class Http:
    """Requests through the package's transport."""

    def __init__(self) -> None:
        self.kept: dict[int, Any] = {}

    def run(self, steps: list[Json]) -> None:
        for step in steps[:-1]:
            with contextlib.suppress(Exception):
                self.request(step)
        self.request(steps[-1])

    def request(self, step: Json) -> None:
        transport, port, timeout = module("transport"), step["port"], step["timeout_ms"] / 1000
        body = b"{}" + b" " * step["padding"]
        if step["via"] == "thread":
            thread = threading.Thread(target=self.request, args=({**step, "via": "one_shot"},))
            thread.start()
            thread.join()
        elif step["via"] == "one_shot":
            with transport.urlopen(f"http://127.0.0.1:{port}/", body, timeout=timeout) as reply:
                reply.read()
        else:
            if port not in self.kept:
                self.kept[port] = transport.HTTPConnection("127.0.0.1", port, timeout=timeout)
            connection = self.kept[port]
            if step["via"] == "foreign":
                connection.sock = socket.create_connection(("127.0.0.1", port), timeout)
                connection.sock.sendall(b"POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}")
                connection.sock.recv(4096)
                connection.close()
            else:
                try:
                    connection.request("POST", "/", body)
                    connection.getresponse().read()
                except Exception:
                    # `http.client` takes no further request until it has been closed.
                    connection.close()
                    raise


class Serving:
    """One request in flight."""

    def __init__(self, request: Json) -> None:
        self.request = request
        self.raised: BaseException | None = None
        self.skips_early_refusal = False
        self.blocks = contextlib.ExitStack()
        self.entered: contextvars.Token[None] | None = None

    def enter_blocks(self) -> None:
        """Opens the `with` blocks in which a caller names its principal and approval."""
        call = self.request["with"]
        self.entered = BLOCKS_MARK.set(None)
        self.blocks.enter_context(acting_as(call["principal"]))
        if "approval" in call:
            self.blocks.enter_context(ctrlrun.with_approval(call["approval"]))

    @contextlib.contextmanager
    def outside_blocks(self) -> Iterator[None]:
        """Leaves them for a while, so that a nested call inherits only what the package leaks."""
        if self.entered is None:
            yield
            return
        try:
            BLOCKS_MARK.reset(self.entered)
        except ValueError:
            raise Unsupported("the executor runs outside its caller's context") from None
        self.blocks.close()
        try:
            yield
        finally:
            self.enter_blocks()


class Driver:
    """Each `op_` method takes a request's `with` and returns its reply's `ok`."""

    def __init__(self, replies: TextIO) -> None:
        self.replies, self.writing = replies, threading.Lock()
        self.latest = Serving({})
        self.thread = threading.local()
        self.settings: Json = {}
        self.store: Any = None
        self.control: Any = None
        self.http = Http()

    @property
    def serving(self) -> Serving:
        """This thread's request. A thread that the package started gets the latest."""
        return getattr(self.thread, "serving", None) or self.latest

    def receive(self, request: Json) -> Serving:
        self.latest = serving = Serving(request)
        return serving

    def serve(self, serving: Serving) -> Json:
        operation = getattr(self, f"op_{serving.request['op']}", None)
        if operation is None:
            return {"error": {"kind": "unsupported", "message": serving.request["op"]}}
        outer, self.thread.serving = getattr(self.thread, "serving", None), serving
        try:
            return {"ok": operation(serving.request["with"]) or {}}
        except BaseException as error:  # noqa: BLE001  (an executor may raise an interrupt)
            return {"error": self.described(error, serving)}
        finally:
            self.thread.serving = outer

    def serve_inside(self, outer: Serving, request: Json) -> None:
        inner = self.receive(request)
        try:
            with outer.outside_blocks():
                reply = self.serve(inner)
        except Unsupported as error:
            reply = {"error": self.described(error, inner)}
        self.reply(inner, reply)

    def reply(self, serving: Serving, reply: Json) -> None:
        with self.writing:
            self.replies.write(json.dumps({"id": serving.request["id"], **reply}) + "\n")
            self.replies.flush()

    @staticmethod
    def described(error: BaseException, serving: Serving) -> Json:
        known = (kind for name, kind in KINDS.items() if isinstance(error, getattr(ctrlrun, name)))
        kind = next(known, "unsupported" if isinstance(error, Unsupported) else "fault")
        if error is serving.raised and kind not in ("not_executed", "suspended"):
            kind = "executor_error"
        found = {
            "reason": getattr(error, "reason", None) or getattr(error, "state", None),
            "approval": getattr(error, "request_id", None),
            "grant_id": getattr(error, "grant_id", None),
            "dimension": getattr(error, "dimension", None),
        }
        fields = {name: str(value) for name, value in found.items() if value is not None}
        # A lone surrogate in a message would make the whole reply unreadable.
        message = f"{type(error).__name__}: {error}".encode(errors="replace").decode()
        return {"kind": kind, "message": message, **fields}

    # What the kernel is given: a clock, an executor and providers, all run by the grader.

    def call_remote(self, serving: Serving, hook: str, **fields: Any) -> Any:
        host, port = self.settings["remote"].rsplit(":", 1)
        with socket.socket() as remote, remote.makefile("rb") as lines:
            remote.connect((host, int(port)))
            message = json.dumps({"id": serving.request["id"], "hook": hook, **fields})
            remote.sendall(message.encode() + b"\n")
            while (line := lines.readline()) and (told := json.loads(line))["do"] == "call":
                self.serve_inside(serving, told["with"])
        if not line:
            raise ConnectionResetError("the remote hung up")
        if told["do"] == "raise":
            raise failure(told["with"])
        if told["do"] == "suspend":
            raise ctrlrun.Suspended(told["with"])
        if told["do"] == "http":
            self.http.run(told["with"])
            return None
        return told["with"]

    def clock(self) -> datetime:
        serving = self.serving
        if serving.request.get("step"):
            self.call_remote(serving, "clock")
        if "now" in serving.request:
            return datetime.fromisoformat(serving.request["now"])
        return datetime.now(UTC) + timedelta(microseconds=self.settings["clock_offset_us"])

    def executor(self, serving: Serving, arguments: Json | None) -> Any:
        try:
            return self.call_remote(
                serving, "execute", arguments=arguments, tokens=[self.token(), self.token()]
            )
        except BaseException as error:
            serving.raised = error
            raise

    @staticmethod
    def token() -> Any:
        with contextlib.suppress(ctrlrun.InvalidArgument):
            return getattr(ctrlrun, "idempotency_token", lambda: None)()
        return None

    def provider(self, serving: Serving, hook: str, _subject: Any) -> Any:
        call = serving.request["with"]
        if call.get("tamper"):
            for value in call["arguments"].values():
                if isinstance(value, list):
                    value.append("added after the check")
        return self.call_remote(serving, hook)

    def identity(self, wanted: Json | None) -> Provider | None:
        if wanted is None:
            return None
        if wanted["kind"] == "remote":
            return Provider(
                lambda _: (who := self.call_remote(self.serving, "identity")) and principal(who)
            )
        feed = module("revocation").FileRevocationFeed(
            wanted["feed"], issuers=wanted["feed_issuers"], clock=self.clock
        )
        shared = ("secret", "issuer", "audience", "agent_claim", "user_claim")
        tokens = module("jwt_identity").JWTIdentityProvider(
            algorithms=["HS256"],
            token_type=None,
            revocations=feed,
            clock=self.clock,
            **{name: wanted[name] for name in shared},
        )

        def resolve(context: Any) -> Any:
            # `protect` passes no headers; a web framework's adapter adds them like this.
            header = self.serving.request["with"].get("authorization")
            headers = {} if header is None else {"authorization": header}
            return tokens.resolve(
                ctrlrun.IdentityContext(context.action, context.environment, headers=headers)
            )

        return Provider(resolve)

    def approvals(self) -> Any:
        driver = self

        class Announcing(ctrlrun.LocalApprovalProvider):
            def wait(self, request_id: str, timeout: timedelta | None = None) -> Any:
                driver.call_remote(driver.serving, "wait", approval=request_id)
                return super().wait(request_id, timeout)

        return Announcing(self.store, clock=self.clock)

    def open_store(self, url: str) -> Any:
        if url.startswith("sqlite://"):
            return ctrlrun.SQLiteStateStore(url.removeprefix("sqlite://"), clock=self.clock)
        schema = parse_qs(urlsplit(url).query)["ctrlrun_schema"][0]
        # The grader always puts this parameter last.
        server = url[: url.rindex("ctrlrun_schema=") - 1]
        return module("postgres").PostgresStateStore(server, clock=self.clock, schema=schema)

    # The operations.

    def op_hello(self, _: Json) -> Json:
        version = "(not installed as a distribution)"
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            version = importlib.metadata.version("ctrlrun")
        name = "Python ctrlrun"
        return {"protocol": 1, "name": name, "version": version, "capabilities": capabilities()}

    def op_ping(self, _: Json) -> None:
        self.call_remote(self.serving, "ping")

    def op_open(self, settings: Json) -> None:
        if self.store is not None:
            self.store.close()
        self.settings, self.store, self.http = settings, None, Http()
        policy, authority = load(settings["files"]["policy"], settings["files"]["authority"])
        self.store = self.open_store(settings["store"])
        # Older releases refuse a keyword that they do not know.
        newer: Json = {}
        if settings["approver_identity"]:
            nobody = Provider(lambda _: None)
            newer["approver_identity"] = ctrlrun.ApproverIdentity(nobody, ROLES_CLAIM)
        if settings["require_approved_policy"]:
            newer["require_approved_policy"] = True
        if "upstream" in settings:
            newer["upstream"] = settings["upstream"]
        # Observations belong to the process, and a new kernel starts with none.
        if observations := sys.modules.get("ctrlrun.upstream"):
            observations.forget()
        self.control = ctrlrun.Control(
            policy,
            self.store,
            self.approvals(),
            clock=self.clock,
            lease=timedelta(seconds=settings["lease_seconds"]),
            suspend_timeout=timedelta(seconds=settings["lease_seconds"]),
            approval_ttl=timedelta(seconds=settings["approval_ttl_seconds"]),
            identity=self.identity(settings["identity"]),
            authority=authority,
            environment=settings["environment"],
            **newer,
        )

    def op_call(self, call: Json) -> None:
        serving = self.serving
        options: Json = {
            hook: functools.partial(self.provider, serving, hook)
            for hook in call.get("providers", [])
        }
        passed_on = ("task", "hop", "reconcile_eagerly")
        options |= {name: call[name] for name in passed_on if name in call}
        with serving.blocks:
            serving.enter_blocks()
            if call["entry"] != "execute" and can_protect(call):
                self.protect(call, options)
            elif call["entry"] == "wait":
                raise Unsupported("no Python function can take these arguments")
            else:
                self.execute(call, options)

    def protect(self, call: Json, options: Json) -> None:
        serving = self.serving

        def function(**arguments: Any) -> Any:
            return self.executor(serving, arguments)

        parameter = inspect.Parameter
        named = [parameter(name, parameter.KEYWORD_ONLY) for name in call["arguments"]]
        function.__signature__ = inspect.Signature(named)  # type: ignore[attr-defined]
        if self.control.policy.resource_template(call["action"]) is None:
            options["resource"] = call["resource"]
        wait = call["entry"] == "wait"
        protected = ctrlrun.protect(call["action"], control=self.control, wait=wait, **options)
        protected(function)(**call["arguments"])

    def execute(self, call: Json, options: Json) -> None:
        serving = self.serving
        if call["principal"] is None or self.settings["identity"] is not None:
            caller = self.control.resolve_principal(call["action"])
        else:
            caller = principal(call["principal"])
        action = ctrlrun.Action(
            call["action"],
            call["arguments"],
            caller,
            resource=call["resource"],
            environment=self.settings["environment"],
            **({"action_id": call["action_id"]} if "action_id" in call else {}),
        )
        self.control.execute(
            action,
            lambda: self.executor(serving, action.canonical_arguments),
            call["effect_key"],
            **options,
        )

    def op_resume(self, resume: Json) -> None:
        serving = self.serving
        self.control.resume(resume["continuation"], lambda: self.executor(serving, None))

    def op_answer(self, answer: Json) -> None:
        if answer["verified"] is None:
            write = self.store.grant_approval if answer["grant"] else self.store.deny_approval
            write(answer["approval"], answer["name"])
            return
        # The console is the one part of the package that works out an approver's entitlement.
        operator = module("gateway.operator")
        config = operator.OperatorConfig(principal_header="x-agent", user_header="x-user")
        approver = principal(answer["verified"])
        identity = Provider(lambda _: approver)
        console = operator.OperatorServer(config, self.control, identity, clock=self.clock)
        if answer["entry"] == "console":
            self.answer_at_console(console, answer)
            return
        # Its early refusal is left out here, so that the kernel's own check is reached.
        if getattr(operator.unsatisfied, "func", None) != self.early_refusal:
            operator.unsatisfied = functools.partial(self.early_refusal, operator.unsatisfied)
        self.serving.skips_early_refusal = True
        write = console._approve if answer["grant"] else console._deny
        write(answer["approval"], answer["name"], approver)

    def early_refusal(self, refuses: Callable[..., Any], *arguments: Any) -> Any:
        return None if self.serving.skips_early_refusal else refuses(*arguments)

    @staticmethod
    def answer_at_console(console: Any, answer: Json) -> None:
        tool = "approve" if answer["grant"] else "deny"
        params = {"name": tool, "arguments": {"request_id": answer["approval"]}}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call"}
        reply = console.handle(json.dumps(body).encode(), {**headers, "Mcp-Name": tool})
        if error := json.loads(reply.body).get("error"):
            raise ctrlrun.ApprovalMismatch(error["message"], reason="refused_at_console")

    def op_resolve(self, resolve: Json) -> None:
        # The package's `resolve` command does both of these.
        key, state, by = resolve["effect_key"], ctrlrun.EffectState(resolve["to"]), resolve["by"]
        record = self.store.resolve_effect(key, state, by)
        receipt = module("receipt")
        self.store.append_event(
            receipt.Event(
                type=receipt.EventType.EFFECT_RESOLVED,
                action_id=record.action_id,
                ts=self.clock(),
                data={"state": str(record.state), "resolver": by, "resolved_by": "human"},
                effect_key=key,
            )
        )

    def op_delegate(self, delegate: Json) -> Json:
        grant, by = read_grant(delegate["grant"]), principal(delegate["by"])
        return {"delegation": self.control.delegate(delegate["parent"], grant, by=by).delegation_id}

    def op_hop(self, hop: Json) -> Json:
        grant, by = read_grant(hop["grant"]), principal(hop["by"])
        created = self.control.hop(hop["parent"], grant, by=by, action_id=hop.get("action_id"))
        return {"delegation": created.delegation_id}

    def op_observe(self, seen: Json) -> None:
        upstream, name, action = module("upstream"), seen["upstream"], seen["action"]
        if "certificate" in seen:
            upstream.observe_certificate(name, bytes.fromhex(seen["certificate"]))
        elif "entry" in seen:
            upstream.observe_tool_schema(name, action, seen["entry"])
        # The package has no call that takes a digest.
        elif action is None:
            upstream._CERTS[name] = seen["digest"]
        else:
            upstream._TOOLS[name, action] = seen["digest"]

    def op_revoke(self, revoke: Json) -> None:
        self.control.revoke(revoke["delegation"], by=revoke["by"])

    def op_propose(self, propose: Json) -> None:
        policy, authority = load(propose["candidate"]["policy"], propose["candidate"]["authority"])
        with acting_as(propose["by"]):
            self.control._propose_policy(
                policy, authority=authority, approval_id=propose["approval"]
            )

    def op_token(self, wanted: Json) -> Json:
        if wanted["effect_key"] is None:
            return {"token": ctrlrun.idempotency_token()}
        derive = module("effect").idempotency_token_for
        return {"token": derive(wanted["effect_key"], wanted["attempt"])}

    def op_check_chain(self, _: Json) -> Json:
        return verdict(module("receipt").verify_chain(self.store))

    def anchor_provider(self) -> AnchorProvider:
        return AnchorProvider(functools.partial(self.call_remote, self.serving))

    def op_anchor(self, _: Json) -> None:
        module("anchor").make_anchor(self.store, self.anchor_provider())

    def op_check_anchors(self, _: Json) -> Json:
        report = module("anchor").verify_anchors(self.store, self.anchor_provider())
        counts = {name: getattr(report, name) for name in ("unavailable", "checked", "superseded")}
        return verdict(report) | counts

    def op_prune(self, prune: Json) -> None:
        module("retention").prune(
            self.store,
            through=prune["through"],
            older_than=timedelta(seconds=prune["older_than_seconds"]),
            anchor=self.anchor_provider(),
            now=self.clock(),
        )

    def op_place_hold(self, hold: Json) -> None:
        fields = [hold[name] for name in ("hold_id", "from_seq", "to_seq", "reason", "by")]
        self.store.put_hold(module("retention").Hold(*fields, self.clock()))

    def op_release_hold(self, hold: Json) -> None:
        self.store.release_hold(hold["hold_id"], by=hold["by"], at=self.clock())


class Lane:
    """A thread that serves requests in turn, as one of a web server's does."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.requests: queue.SimpleQueue[Serving | None] = queue.SimpleQueue()
        self.is_busy = False
        # Calls share their context variables, as a real caller's do, so a leak in one shows.
        self.context = contextvars.Context()

    def run(self) -> None:
        while serving := self.requests.get():
            reply = self.context.run(self.driver.serve, serving)
            # Before the reply, which the next request may follow at once.
            self.is_busy = False
            self.driver.reply(serving, reply)


def read_requests(driver: Driver, first: Lane) -> None:
    """Gives each request to the first idle lane, so those that come in turn share a thread."""
    lanes = [first]
    try:
        # Not `sys.stdin`, whose lock the interpreter wants when it exits.
        with open(0, "rb", closefd=False) as lines:
            for line in lines:
                serving = driver.receive(json.loads(line))
                if serving.request["op"] == "open":
                    for lane in lanes:
                        lane.context = contextvars.Context()
                if all(lane.is_busy for lane in lanes):
                    lanes.append(Lane(driver))
                    threading.Thread(target=lanes[-1].run, daemon=False).start()
                lane = next(lane for lane in lanes if not lane.is_busy)
                lane.is_busy = True
                lane.requests.put(serving)
    finally:
        for lane in lanes:
            lane.requests.put(None)


def main() -> None:
    # Replies get the real stdout to themselves: whatever the package prints goes to stderr.
    replies = os.fdopen(os.dup(1), "w", encoding="ascii")
    os.dup2(2, 1)
    os.environ["no_proxy"] = "127.0.0.1"
    driver = Driver(replies)
    first = Lane(driver)
    threading.Thread(target=read_requests, args=(driver, first), daemon=True).start()
    first.run()


if __name__ == "__main__":
    main()
