"""A machine whose NVIDIA card the server cannot use. The bus is made up, in a mount namespace, and so is the probe."""

import json
import shlex
import shutil
import subprocess
import time

import pytest

from support.mounts import with_private_mount
from support.scripts import write_script
from support.service import BUILD
from support.tiny import tiny_spec

H100 = "pci:v000010DEd00002330sv000010DEsd000016C1bc03sc02i00"
NVIDIA_BRIDGE = "pci:v000010DEd000022A3sv000010DEsd00001796bc06sc80i00"
OTHER_DISPLAY = "pci:v00001A03d00002000sv000010DEsd0000BC03bc03sc00i00"
REASON = "unknown error"
WARNING = f"the job was given the CPU, since the server could not use this machine's NVIDIA GPU: {REASON}"
ONE_STEP = {"max_steps": 1}
FRESH_SECONDS = 2  # for which the server goes by its last probe


@pytest.fixture
def machine(tmp_path):
    """Gives a `lockstep` that finds those devices on the bus. Its probe answers with `probe.json`."""

    def build(*aliases):
        for slot, alias in enumerate(aliases):
            (tmp_path / f"bus/pci/devices/{slot}").mkdir(parents=True)
            (tmp_path / f"bus/pci/devices/{slot}/modalias").write_text(f"{alias}\n")
        for name in "lockstep", "lockstep-prepare", "lockstep-worker-cpu":
            shutil.copy(BUILD / name, tmp_path)
        (tmp_path / "probe.json").write_text(json.dumps({"devices": [], "error": REASON}))
        write_script(tmp_path / "lockstep-worker-cuda", shlex.join(["cat", f"{tmp_path}/probe.json"]))
        bus = ["--bind", tmp_path / "bus", "/sys/bus"]
        return with_private_mount(tmp_path / "lockstep", bus, tmp_path / "on-machine")

    return build


@pytest.mark.parametrize(
    ("bus", "visible", "device", "warnings"),
    [
        ([OTHER_DISPLAY, H100], None, "auto", [WARNING]),
        ([H100], None, "cpu", []),
        ([H100], "", "auto", []),
        ([H100], "-1", "auto", []),
        ([OTHER_DISPLAY, NVIDIA_BRIDGE], None, "auto", []),
    ],
)
def test_a_job_that_falls_to_the_cpu_says_why(launch, machine, bus, visible, device, warnings):
    service = launch(program=machine(*bus), env={"CUDA_VISIBLE_DEVICES": visible})
    job = service.run(**tiny_spec(service, args=ONE_STEP, device=device))
    assert job.show()["warnings"] == [event["message"] for event in job.events("notice")] == warnings


def test_the_devices_and_the_doctor_say_why(launch, machine, monkeypatch):
    program = machine(H100)
    service = launch(program=program, env={"CUDA_VISIBLE_DEVICES": None})
    [cpu] = service.get("/v1/devices")["data"]
    assert cpu["gpu_problem"] == REASON
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    checks = subprocess.check_output([program, "doctor", "--json", "--data-dir", service.data], text=True)
    [check] = (check for check in map(json.loads, checks.splitlines()) if check["check"] == "cuda")
    assert (check["status"], check["message"]) == ("warning", f"this machine's NVIDIA GPU cannot be used: {REASON}")


def test_a_driver_that_comes_up_after_the_server_is_found(launch, machine, tmp_path):
    service = launch(program=machine(H100), env={"CUDA_VISIBLE_DEVICES": None})
    (tmp_path / "probe.json").write_text(json.dumps({"devices": [{"index": 0, "busy": True}], "error": None}))
    time.sleep(FRESH_SECONDS)
    job = service.submit(**tiny_spec(service, args=ONE_STEP))
    job.when(lambda job: "needs 1 GPU" in (job["queue_reason"] or ""), "the job to wait for the GPU")


def test_a_slow_probe_explains_the_wait_and_is_not_repeated_for_each_job(launch, machine, tmp_path):
    service = launch(program=machine(H100), env={"CUDA_VISIBLE_DEVICES": None})
    probes, gate = tmp_path / "probes", tmp_path / "gate"
    slow = f'echo probe >>"{probes}"; until [ -e "{gate}" ]; do sleep 0.1; done; cat "{tmp_path}/probe.json"'
    write_script(tmp_path / "lockstep-worker-cuda", slow)
    time.sleep(FRESH_SECONDS)
    spec = tiny_spec(service, args=ONE_STEP)
    job = service.submit(**spec)
    job.when(lambda job: job["queue_reason"] == "waiting for the server to try its GPUs again", "the probe")
    time.sleep(FRESH_SECONDS)
    gate.touch()
    job.wait()
    time.sleep(FRESH_SECONDS)
    assert service.run(**spec).show()["warnings"] == [WARNING]
    assert probes.read_text() == "probe\n"
