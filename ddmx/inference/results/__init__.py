"""The tree that a fit returns."""
