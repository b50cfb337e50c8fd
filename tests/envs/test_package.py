import subprocess
import sys


def test_envs_package_registers_ids_without_importing_torch_or_vizdoom():
    script = (
        "import sys, memrl.envs, gymnasium; gymnasium.make('memrl/IMaze-v0').reset();"
        "gymnasium.make('memrl.envs:memrl/IMaze-v0'); assert not {'torch', 'vizdoom'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True)


def test_list_command_imports_no_simulator():
    script = (
        "import sys; from memrl.cli import main; main(['list']);"
        "assert not {'torch', 'vizdoom', 'ale_py'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)
