import subprocess
import sys


def test_job_module_does_not_import_torch():
    code = "import sys, memrl.sweeps.job; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
