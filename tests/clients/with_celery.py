import os
import subprocess
import sys

import celery

# The worker imports this file, and has other arguments.
if __name__ == "__main__":
    os.environ["CELERY_BROKER_URL"] = sys.argv[1]

app = celery.Celery("with_celery", backend="rpc://")
app.conf.task_default_queue = "interop-celery"
app.conf.broker_transport_options = {"confirm_publish": True}
app.conf.task_acks_late = True


@app.task(name="divide")
def divide(a, b):
    return a / b


if __name__ == "__main__":
    node = f"interop@{os.getpid()}"
    command = ["-m", "celery", "-A", "with_celery", "worker", "--concurrency=1", "--events", "-n", node]
    worker = subprocess.Popen([sys.executable, *command], cwd=sys.path[0], stdout=sys.stderr)
    try:
        assert divide.delay(84, 2).get(timeout=30) == 42
        assert isinstance(divide.delay(1, 0).get(timeout=10, propagate=False), ZeroDivisionError)
        assert app.control.ping([node], timeout=10) == [{node: {"ok": "pong"}}]
    finally:
        worker.terminate()
    assert worker.wait() == 0
