"""Measures the server under load, on loopback. Exits with 1 if a target is missed."""

import argparse
import contextlib
import functools
import hashlib
import os
import re
import resource
import selectors
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

from history import grow

from support.api import ENDLESS, connect, gauge
from support.service import BUILD, Service, eventually
from support.tiny import GPT2, tiny_spec

LATENCY_TARGET_MS = 50
missed = []


def report(what, figure, target="", met=True):
    print(f"{what:<58} {figure:>26}  {target}{'' if met else '  MISSED'}", flush=True)
    if not met:
        missed.append(what)


def report_latency(what, p99_ms):
    report(what, f"{p99_ms:.1f} ms", f"under {LATENCY_TARGET_MS} ms", p99_ms < LATENCY_TARGET_MS)


def start_wrk(url, seconds, connections=16):
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--latency", url]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def finish_wrk(process):
    """Requests per second, and the 99th percentile of their latency in milliseconds."""
    output = process.communicate()[0]
    assert process.returncode == 0 and not re.search("Non-2xx|Socket errors", output), output
    value, unit = re.search(r"^ +99% +([\d.]+)(\w+)", output, re.MULTILINE).groups()
    return float(re.search(r"Requests/sec: +([\d.]+)", output)[1]), float(value) * {"us": 1e-3, "ms": 1, "s": 1e3}[unit]


def memory_mb(service):
    return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{service.process.pid}/status").read_text())[1]) / 1000


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def request_stream(job):
    """As HTTP/1.0, so that the body comes without chunk headers."""
    address = urlsplit(job.service.url)
    client = socket.create_connection((address.hostname, address.port))
    client.sendall(f"GET {job.path}/stream?format=ndjson HTTP/1.0\r\n\r\n".encode())
    return client


def poll_for(server, url, seconds):
    """Requests per second, and microseconds of the server's CPU time for each."""
    before = cpu_seconds(server)
    rate, _ = finish_wrk(start_wrk(url, seconds))
    return rate, 1e6 * (cpu_seconds(server) - before) / (rate * seconds)


def polling(job, seconds):
    service = job.service
    body = service.files / service.write("reply.json", service.request("GET", job.path).body)
    with subprocess.Popen([BUILD / "bench/bare-server", body], stdout=subprocess.PIPE, text=True) as bare:
        try:
            servers = [(bare, bare.stdout.readline().strip()), (service.process, service.url)]
            turns = [[poll_for(server, url + job.path, seconds) for server, url in servers] for _ in range(3)]
        finally:
            bare.terminate()
    rates = []
    for index, name in enumerate(("Bare libmicrohttpd, sending the same body", "Polling a job")):
        rate, cost = (statistics.median(turn[index][figure] for turn in turns) for figure in (0, 1))
        report(name, f"{rate:,.0f}/s, {cost:.1f} us of CPU")
        rates.append(rate)
    report("  as a share of bare", f"{rates[1] / rates[0]:.2f}", "at least 0.33", rates[1] / rates[0] >= 1 / 3)


def polling_while_training(service, seconds):
    config = {**GPT2, "n_embd": 192, "n_layer": 4}
    job = service.submit(**tiny_spec(service, [128] * 64, config, ENDLESS, workers=2))
    job.pids_at(2)
    rate, p99 = finish_wrk(start_wrk(service.url + job.path, seconds))
    job.post("cancel")
    report_latency(f"p99 while it trains on 2 workers ({rate:,.0f} requests/s)", p99)


def read_to_the_end(clients):
    """A digest of each client's records."""
    selector, digests = selectors.DefaultSelector(), {client: hashlib.sha1() for client in clients}
    for client in clients:
        selector.register(client, selectors.EVENT_READ, bytearray())
    while selector.get_map():
        ready = selector.select(120)
        assert ready, "the streams fell silent"
        for key, _ in ready:
            piece, held = key.fileobj.recv(1 << 16), key.data
            held += piece
            whole = held.rfind(b"\n") + 1
            digests[key.fileobj].update(b"".join(re.findall(rb'\{"id":.*\n', held[:whole])))
            del held[:whole]
            if not piece:
                selector.unregister(key.fileobj).fileobj.close()
    return [digest.digest() for digest in digests.values()]


def many_streams(service, count):
    blocker = service.submit(**tiny_spec(service, args=ENDLESS))
    blocker.wait("running")
    job = service.submit(**tiny_spec(service, [128] * 64, {**GPT2, "n_embd": 96}, {"max_steps": 200}))
    before = memory_mb(service)
    clients = [request_stream(job) for _ in range(count)]
    eventually(lambda: gauge(service, "lockstep_open_streams") == count, "the streams to open")
    report("Memory for an open stream", f"{1000 * (memory_mb(service) - before) / count:.0f} kB")
    blocker.post("cancel")
    poller = start_wrk(service.url + job.path, 600, connections=2)
    try:
        digests = read_to_the_end(clients)
    finally:
        poller.send_signal(signal.SIGINT)
    job.wait()
    records = service.request("GET", f"{job.path}/stream?format=ndjson").body
    whole = digests.count(hashlib.sha1(records).digest())
    report(f"Live streams that got all {len(records.splitlines())} records", f"{whole:,}", f"{count:,}", whole == count)
    report_latency("  p99 of polling meanwhile", finish_wrk(poller)[1])


def stuck_streams(job, seconds, count=100):
    before = memory_mb(job.service)
    with contextlib.ExitStack() as clients:
        for _ in range(count):
            clients.enter_context(request_stream(job))
        p99 = finish_wrk(start_wrk(job.service.url + job.path, seconds))[1]
        each = 1000 * (memory_mb(job.service) - before) / count
    report("Memory for a stream of that history that is never read", f"{each:.0f} kB", "under 500 kB", each < 500)
    report_latency(f"  p99 of polling beside {count} of them", p99)


def costly_lists(job, seconds):
    """Two filters that each match half of the jobs, and never the same one, have to pass over them all."""
    poller = start_wrk(job.service.url + job.path, seconds)
    time.sleep(0.5)  # pollers that connected later would all get the threads that are not busy
    lister = start_wrk(f"{job.service.url}/v1/jobs?metadata[odd]=1&metadata[even]=1", seconds, connections=2)
    p99 = finish_wrk(poller)[1]
    lister.communicate()
    report_latency("p99 of polling beside lists that search all those jobs", p99)


def route_timers(job, steps):
    """Functions that each time one request, in milliseconds: pages of equal size, from the far end of the history."""
    late = job.service.get(f"{job.path}/metrics", after_step=steps - 101, limit=1)["data"][0]["id"]
    old = job.service.get("/v1/jobs", **{"metadata[age]": "old"}, limit=1)["data"][0]["id"]
    paths = {
        "a job": job.path,
        "20 jobs": "/v1/jobs?limit=20",
        "20 jobs, after an old one": f"/v1/jobs?limit=20&after={old}",
        "20 jobs, by state and metadata": "/v1/jobs?limit=20&state=succeeded&metadata[age]=old",
        "no job, by state": "/v1/jobs?state=paused",
        "100 steps, after a step": f"{job.path}/metrics?after_step={steps - 100}",
        "100 steps, after an id": f"{job.path}/metrics?after={late}",
        "100 steps, thinned": f"{job.path}/metrics?max_points=100",
        "the end of the stream": f"{job.path}/stream?after={late}",
        "events": f"{job.path}/events",
        "evaluations": f"{job.path}/evaluations",
        "checkpoints": f"{job.path}/checkpoints",
        "OpenAI's events": f"/v1/fine_tuning/jobs/{job.id}/events",
        "OpenAI's checkpoints": f"/v1/fine_tuning/jobs/{job.id}/checkpoints",
        "Prometheus": "/metrics",
    }
    connection = connect(job.service)

    def once(path):
        start = time.perf_counter()
        connection.request("GET", path)
        response = connection.getresponse()
        assert response.read() and response.status == 200
        return 1000 * (time.perf_counter() - start)

    return {name: functools.partial(once, path) for name, path in paths.items()}


def long_history(job, jobs, steps):
    service, times = job.service, []
    for job_count, step_count in ((100, 1000), (jobs, steps)):
        service.stop()
        grow(service.data / "lockstep.db", job.id, job_count, step_count)
        service.start()
        times.append({name: min(once() for _ in range(40)) for name, once in route_timers(job, step_count).items()})
    print(f"From 100 jobs and 1,000 steps to {jobs:,} and {steps:,}:")
    for name, small in times[0].items():
        large = times[1][name]
        report(f"  {name}", f"{small:.2f} to {large:.2f} ms", "under 3 times", large < 3 * small)


def finished_job(service):
    job = service.submit(**tiny_spec(service, args={"max_steps": 10}, eval_dataset={"split": 0.25}))
    job.wait()
    return job


def seconds_to_run(service, steps):
    """For a model so small that hearing and storing its steps is much of the work."""
    start = time.perf_counter()
    service.submit(**tiny_spec(service, args={"max_steps": steps})).wait()
    return time.perf_counter() - start


def seconds_to_submit(service, count):
    spec, start = tiny_spec(service, args=ENDLESS), time.perf_counter()
    for _ in range(count):
        service.submit(**spec).post("cancel")
    return time.perf_counter() - start


def compare(name, cost, builds, turns):
    """Ours and theirs take turns to go first. Reports the median of the turns' ratios, and their middle half."""
    costs = [[cost(build) for build in builds[:: (-1) ** turn]][:: (-1) ** turn] for turn in range(turns)]
    low, median, high = statistics.quantiles(theirs / ours for ours, theirs in costs)
    report(name, f"{median:.2f}x ({low:.2f} to {high:.2f})")


def compare_builds(services, options):
    """Turns are short and many, because a machine's speed drifts by more than two builds differ."""
    jobs = [finished_job(service) for service in services]
    print(f"Speed as a ratio to {options.beside.parent.name}:")
    compare("Polling a job", lambda job: 1 / finish_wrk(start_wrk(job.service.url + job.path, 1))[0], jobs, 30)
    compare("A job of 3,000 tiny steps", lambda service: seconds_to_run(service, 3000), services, 20)
    for job in jobs:
        job.service.stop()
        grow(job.service.data / "lockstep.db", job.id, options.jobs, options.steps)
        job.service.start()
    ours, theirs = (route_timers(job, options.steps) for job in jobs)
    for name in ours:
        compare(name, lambda once: once(), [ours[name], theirs[name]], 2000)
    compare("Submitting and cancelling", lambda service: seconds_to_submit(service, 10), services, 100)


def measure_alone(service, options):
    job = finished_job(service)
    polling(job, options.seconds)
    polling_while_training(service, options.seconds)
    many_streams(service, options.streams)
    long_history(job, options.jobs, options.steps)
    stuck_streams(job, options.seconds)
    costly_lists(job, options.seconds)


@contextlib.contextmanager
def serving(build):
    with tempfile.TemporaryDirectory() as folder:
        service = Service(Path(folder), program=build.resolve() / "lockstep")
        try:
            yield service
        finally:
            service.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"seconds": 5, "streams": 5000, "jobs": 100_000, "steps": 1_000_000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--beside", type=Path, help="another build of Lockstep, to be the only peer")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with serving(BUILD) as service:
        if options.beside:
            with serving(options.beside) as other:
                compare_builds([service, other], options)
        else:
            measure_alone(service, options)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
