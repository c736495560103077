import pytest

from tenfour.guards.effects import FileWrite
from tenfour.hosts import registry

CHANGES = [
    ("Set-Content src/db.py x", "src/db.py"),
    (r"set-content -Value x -Path .\src\db.py", "src/db.py"),
    ("Add-Content -Encoding utf8 -Lit:README.md, src/db.py -Value x", "README.md src/db.py"),
    ("Clear-Content src/*.py", "src/db.py"),
    ("'x' | Out-File -Append -FilePath 'src/db.py'", "src/db.py"),
    ("'x' | Tee-Object README.md | Out-Null", "README.md"),
    ("(Get-Content README.md) -replace 'one', 'x' | Set-Content README.md", "README.md"),
    ('Set-Content -Value (Get-Date) -LiteralPath "src/db.py"', "src/db.py"),
    ("@'\nRemove-Item src/db.py\n'@ | Set-Content README.md", "README.md"),
    ("echo x > README.md 2>&1", "README.md"),
    ("Write-Output x *>> README.md; echo y 2>$null", "README.md"),
    ("Remove-Item -Recurse -Force src\\auth", "src/auth"),
    ("del `\n  README.md # src/db.py", "README.md"),
    ("Copy-Item README.md -Destination src", "src/README.md"),
    ("Copy-Item -Path README.md src/db.py", "src/db.py"),
    ("Move-Item README.md docs/guide.md -Force", "README.md docs/guide.md"),
    ("Rename-Item 'src/db.py' -NewName store.py", "src/db.py src/store.py"),
    ("New-Item -ItemType File -Path src -Name db.py -Force", "src/db.py"),
    ("Set-Location src && Set-Content db.py x", "src/db.py"),
    ("$File = 'db.py'; Set-Content \"src/$file\" x", "src/db.py"),
    ("Set-Content ~/shop/README.md x", "README.md"),
    ("if (Test-Path README.md) { Remove-Item README.md }", "README.md"),
    ("[System.IO.File]::WriteAllText(\"$PWD/README.md\", 'src/db.py')", "README.md"),
    ("& git rm README.md", "README.md"),
    ("sc src/db.py x", "src/db.py"),
    ("sc -Path README.md -Value x", "README.md"),
    ("sc query spooler; sc.exe /? README.md; sc \\\\server stop spooler", ""),
    ("pwsh -NoProfile -c 'Remove-Item README.md'", "README.md"),
    (
        'powershell.exe -ExecutionPolicy Bypass -Command "cd src; sc db.py x"; del README.md',
        "README.md src/db.py",
    ),
    ("pwsh -File build.ps1 -c 'Remove-Item README.md'", ""),
    ("pwsh -WorkingDirectory src -c 'Remove-Item README.md'", ""),
    ("Get-Content README.md | Select-String 'a > src/db.py'", ""),
    ("Remove-Item README.md -WhatIf", ""),
    ("<# Remove-Item README.md #> Get-ChildItem", ""),
]


def effects(command, folder):
    return (
        registry.load("claude").guarded_tools["PowerShell"].effects({"command": command}, str(folder), None)
    )


@pytest.mark.parametrize(("command", "changed"), CHANGES)
def test_the_files_that_a_command_changes_are_found(shop, command, changed):
    written = [effect.path for effect in effects(command, shop) if isinstance(effect, FileWrite)]
    assert sorted(written) == [f"{shop}/{name}" for name in changed.split()]


def test_powershell_that_bash_starts_is_read_too(shop):
    bash = registry.load("claude").guarded_tools["Bash"]
    found = bash.effects({"command": "cd src && pwsh -c 'Set-Content db.py x'"}, str(shop), None)
    assert [effect.path for effect in found] == [f"{shop}/src/db.py"]


def test_a_git_command_is_judged_as_in_bash(shop):
    assert [effect.command for effect in effects("cd src; git.exe stash", shop)] == ["git stash"]


@pytest.mark.parametrize(
    "command",
    [
        "Remove-Item $unknown",
        "$f = Get-Item x; Set-Content $f README.md",
        "Set-Content (Join-Path a b) README.md",
        "Remove-Item $env:TEMP/README.md",
        "Rename-Item",
        "Set-Content -Path",
        "(" * 100_000,
        "'" + "a " * 50_000,
    ],
    ids=range(8),
)
def test_what_cannot_be_known_is_not_guessed(shop, command):
    assert effects(command, shop) == []
