"""From distances or histograms to scores and posteriors."""
