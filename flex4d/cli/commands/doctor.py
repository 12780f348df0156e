from typer import Exit

from flex4d.cli.display import progress_bars, say


def doctor() -> None:
    """Check the device, kernels, models and codecs."""
    from flex4d.cli.diagnosis import diagnose

    with progress_bars() as progress:
        findings = list(diagnose(progress))
    say(*(f"{finding.state:6}{finding.topic}: {finding.text}" for finding in findings))
    if any(finding.state == "fault" for finding in findings):
        raise Exit(1)
